-- Gathers tasks from a queue's own list into a batch.
--use lists
function take_ready.new_batch(queue, room)
  return {
    queue = queue, room = room, bytes = 0, steps = 0, entries = {}, records = {},
    details = {}, -- of the tasks that are not plain
    keys = {}, -- the entry and key of each plain task that has a key
  }
end

function take_ready.into(batch)
  local items = batch.room > 0 and lists.call("LPOP", key.ready .. batch.queue, string.format("%d", batch.room))
  if not items then return end
  batch.looked = true
  local records = redis.call("HMGET", key.tasks, unpack(items))

  local all_plain = #batch.entries == 0
  for i = 1, #items do all_plain = all_plain and records[i] end
  if not all_plain then return use("take_mixed").into(batch, items, records) end
  batch.entries, batch.records, batch.room = items, records, batch.room - #items
end
