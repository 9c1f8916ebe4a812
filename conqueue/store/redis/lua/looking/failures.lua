-- Describe the causes for which tasks failed last. Inputs: queue, limit.
-- Replies {fingerprint, pattern, count, first time, last time, last task's id} for each.
--use causes
local rows = {}
for _, fingerprint in ipairs(redis.call("ZRANGE", key.failures .. args.queue, 0, args.limit - 1, "REV")) do
  local members = causes.members(args.queue, fingerprint)
  local first = redis.call("ZRANGE", members, 0, 0, "WITHSCORES")
  local last = redis.call("ZRANGE", members, -1, -1, "WITHSCORES")
  local cause = last[1] and redis.call("HGET", key.task .. last[1]:sub(2), "cause")
  if cause then
    local count = redis.call("ZCARD", members)
    rows[#rows + 1] = {fingerprint, causes.pattern_of(cause), count, first[2], last[2], last[1]:sub(2)}
  end
end
return rows
