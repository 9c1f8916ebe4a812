-- Retry or purge some of one queue's failed tasks, in the order given. Inputs: queue, ids, retries;
--   positions, where each was in the failed list, or -1 if that is not known; shift, how far they have moved.
-- Replies {how many of the ids it has seen to, how many it changed, the shift}.
--use even_when_full, chores, failed, lists, once, spans, tasks
local MAX_SEARCHED = 100000 -- items of the list
local list, shift, searched = key.ready .. args.queue .. FAILED_SUFFIX, args.shift, 0

local function position_of(entry, expected, size)
  if expected >= 0 and expected + shift >= 0 and redis.call("LINDEX", list, expected + shift) == entry then return expected + shift end
  local direction = expected >= 0 and expected < size / 2 and 1 or -1
  local found = redis.call("LPOS", list, entry, "RANK", direction)
  searched = searched + (not found and size or direction == 1 and found or size - found)
  if found and expected >= 0 then shift = found - expected end
  return found
end

return once.run(function()
  local size, seen, positions, chosen = lists.call("LLEN", list) or 0, 0, {}, {}
  while seen < #args.ids and searched < MAX_SEARCHED do
    seen = seen + 1
    local id = args.ids[seen]
    local status, queue = unpack(redis.call("HMGET", key.task .. id, "status", "queue"))
    if status == "failed" and queue == args.queue then
      chosen[#chosen + 1] = id
      positions[#positions + 1] = size > 0 and position_of(MARK .. id, args.positions[seen], size) or nil
    end
  end
  table.sort(positions)
  spans.remove_at(list, positions)
  for _, id in ipairs(chosen) do
    local task = tasks.load(id)
    redis.call("ZREM", key.deadlines, "list " .. id)
    if args.retries then failed.retry(task) else failed.purge(task) end
  end
  chores.follow_up()
  return {seen, #chosen, shift}
end)
