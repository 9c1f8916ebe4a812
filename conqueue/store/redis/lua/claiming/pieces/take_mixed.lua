-- Gathers popped items that are not all records into a batch, and puts back what is left.
--use batches, removed, tasks

-- Returns false if the item must go back.
local function take_item(batch, items, i)
  batch.steps = batch.steps + 1
  local task, is_raw = removed.resolve(items[i], batch.queue, nil, batch.priority)
  if is_raw then
    local entry, record = tasks.adopt(batch.queue, items[i])
    if record then
      batches.push(batch, entry, record)
      return true
    end
    items[i], task = entry, tasks.load(entry:sub(2))
  end
  if task and not batches.fits(batch, task) then return false end
  if task then batches.admit(batch, task) end
  return true
end

function take_mixed.into(batch, items, found)
  for i = 1, #items do
    local has_room = batch.room > 0 and batches.steps_left(batch) > 0
    if has_room and found[i] and batches.stays_a_record(batch, items[i], found[i]) then
      batches.push(batch, items[i], found[i])
    elseif not (has_room and take_item(batch, items, i)) then
      local rest = {}
      for j = #items, i, -1 do rest[#rest + 1] = items[j] end
      redis.call("LPUSH", batch.list, unpack(rest))
      batch.room = 0
      return
    end
  end
end
