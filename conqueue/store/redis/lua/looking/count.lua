-- Count tasks by status. Inputs: queues, or nothing for all that this shard knows.
-- Replies with a JSON object for each queue.
--use backlog, holders, lists, queues, records
local running, counted = {}, not records.are_format_1()
for _, claim in ipairs(counted and {} or holders.find("")) do
  local _, count = claim.text:gsub(MARK, MARK)
  running[claim.queue] = (running[claim.queue] or 0) + count
end

-- The task that has been unhandled for longest, and for how long: see unhandled.lua. A client of
-- format 1 leaves a task in that set when it cancels or purges it.
local function first_unhandled(queue)
  local found = redis.call("ZRANGE", key.unhandled .. queue, 0, 19, "WITHSCORES")
  for i = 1, #found, 2 do
    local status = redis.call("HGET", key.task .. found[i], "status")
    if status == "scheduled" or status == "queued" then return found[i], now - found[i + 1] end
  end
  return nil, 0
end

-- Only a worker fires timers, so with none a task stays scheduled after its time.
local function overdue_ms(queue)
  return now - (redis.call("ZRANGE", key.scheduled .. queue, 0, 0, "WITHSCORES")[2] or now)
end

local reply = {}
for i, queue in ipairs(args.queues or redis.call("SMEMBERS", key.queues)) do
  local unhandled_id, unhandled_ms = first_unhandled(queue)
  reply[i] = cjson.encode({
    name = queue,
    queued = backlog.count_unkeyed(queue) + redis.call("ZCARD", key.keyed .. queue) + redis.call("ZCARD", key.suspects .. queue),
    running = counted and number(redis.call("HGET", key.queue .. queue, "running")) or running[queue] or 0,
    scheduled = redis.call("ZCARD", key.scheduled .. queue),
    waiting = redis.call("ZCARD", key.waiting .. queue),
    failed = lists.call("LLEN", key.ready .. queue .. FAILED_SUFFIX) or 0,
    paused = queues.rules(queue).paused or false,
    oldest_wait_ms = math.max(backlog.longest_wait_ms(queue), overdue_ms(queue), unhandled_ms),
    unhandled_id = unhandled_id,
    unhandled_ms = unhandled_ms,
  })
end
return reply
