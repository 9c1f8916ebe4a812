-- Count tasks by status. Inputs: queues, or nothing for all that this shard knows.
-- Replies with a JSON object for each queue.
--use inputs, claims
local running = {}
for _, claim in ipairs(find_claims("")) do
  local _, count = claim.entries:gsub(MARK, MARK)
  running[claim.queue] = (running[claim.queue] or 0) + count
end

local reply = {}
for i, queue in ipairs(args.queues or redis.call("SMEMBERS", key.queues)) do
  reply[i] = cjson.encode({
    name = queue,
    queued = redis.call("LLEN", key.ready .. queue),
    running = running[queue] or 0,
    scheduled = redis.call("ZCARD", key.scheduled .. queue),
    waiting = 0,
    failed = redis.call("LLEN", key.ready .. queue .. FAILED_SUFFIX),
  })
end
return reply
