-- Count tasks by status. Inputs: queues, or nothing for all that this shard knows.
-- Replies with a JSON object for each queue.
--use holders, lists, queues, records
local running, counted = {}, not records.are_format_1()
for _, claim in ipairs(counted and {} or holders.find("")) do
  local _, count = claim.text:gsub(MARK, MARK)
  running[claim.queue] = (running[claim.queue] or 0) + count
end

-- A raw push has no time, so its wait is not known.
local function wait_of(item)
  if not item or not records.is_entry(item) then return 0 end
  local record = redis.call("HGET", key.tasks, item)
  if record then return now - (records.read(record).due or record:sub(1, 13)) end
  local times = redis.call("HMGET", key.task .. item:sub(2), "queued", "added")
  return now - (times[1] or times[2] or now)
end

local reply = {}
for i, queue in ipairs(args.queues or redis.call("SMEMBERS", key.queues)) do
  local listed = lists.call("LLEN", key.ready .. queue) or 0
  local unkeyed = math.max(0, listed - (redis.call("HGET", key.removed .. queue, "") or 0))
  reply[i] = cjson.encode({
    name = queue,
    queued = unkeyed + redis.call("ZCARD", key.keyed .. queue) + redis.call("ZCARD", key.suspects .. queue),
    running = counted and number(redis.call("HGET", key.queue .. queue, "running")) or running[queue] or 0,
    scheduled = redis.call("ZCARD", key.scheduled .. queue),
    waiting = redis.call("ZCARD", key.waiting .. queue),
    failed = lists.call("LLEN", key.ready .. queue .. FAILED_SUFFIX) or 0,
    paused = queues.rules(queue).paused or false,
    oldest_wait_ms = math.max(
      wait_of(unkeyed > 0 and redis.call("LINDEX", key.ready .. queue, 0)),
      wait_of(redis.call("ZRANGE", key.suspects .. queue, 0, 0)[1]),
      wait_of(redis.call("ZRANGE", key.keyed .. queue, 0, 0)[1])
    ),
  })
end
return reply
