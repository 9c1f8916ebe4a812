-- Count tasks by status. Inputs: queues, or nothing for all that this shard knows.
-- Replies with a JSON object for each queue.
--use backlog, holders, lists, queues, records
local running, counted = {}, not records.are_format_1()
for _, claim in ipairs(counted and {} or holders.find("")) do
  local _, count = claim.text:gsub(MARK, MARK)
  running[claim.queue] = (running[claim.queue] or 0) + count
end

local reply = {}
for i, queue in ipairs(args.queues or redis.call("SMEMBERS", key.queues)) do
  reply[i] = cjson.encode({
    name = queue,
    queued = backlog.count_unkeyed(queue) + redis.call("ZCARD", key.keyed .. queue) + redis.call("ZCARD", key.suspects .. queue),
    running = counted and number(redis.call("HGET", key.queue .. queue, "running")) or running[queue] or 0,
    scheduled = redis.call("ZCARD", key.scheduled .. queue),
    waiting = redis.call("ZCARD", key.waiting .. queue),
    failed = lists.call("LLEN", key.ready .. queue .. FAILED_SUFFIX) or 0,
    paused = queues.rules(queue).paused or false,
    oldest_wait_ms = backlog.longest_wait_ms(queue),
  })
end
return reply
