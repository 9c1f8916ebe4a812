--use batch, adopt
-- Gathers popped items that are not all plain tasks into a batch, and puts back what is left.
local function take_mixed(batch, items, records)
  for i = 1, #items do
    local record, taken = records[i], batch.room > 0 and batch.steps < MAX_STEPS
    if not record then batch.steps = batch.steps + 1 end
    if taken and not record and not is_entry(items[i]) then
      items[i], record = adopt(batch.queue, items[i])
    end
    if taken and record then
      push(batch, items[i], record)
    elseif taken then
      -- An entry whose task has moved on, such as a cancelled one, is dropped here.
      local task = load(items[i]:sub(2))
      if waits_in(task, batch.queue) then
        taken = fits(batch, task)
        if taken then admit(batch, task) end
      end
    end
    if not taken then
      local rest = {}
      for j = #items, i, -1 do rest[#rest + 1] = items[j] end
      redis.call("LPUSH", key.ready .. batch.queue, unpack(rest))
      batch.room = 0
      return
    end
  end
end
