--use inputs, task
local adopted = 0

-- Gives a raw push an id. Returns its entry, and its record if it is small enough to be plain.
local function adopt(queue, bytes)
  local id = args.stem .. string.format("%03x", adopted)
  adopted = adopted + 1
  if #bytes > MAX_PLAIN_BYTES then return create(id, now, "r", queue, bytes).entry end
  local record = make_record(now, "r", queue, bytes)
  redis.call("HSET", key.tasks, MARK .. id, record)
  return MARK .. id, record
end
