-- Describe the groups of failed tasks that grew last. Inputs: queue, limit.
-- Replies {group, pattern, count, first time, last time, last task's id} for each.
--use inputs, groups
local rows = {}
for _, group in ipairs(redis.call("ZRANGE", key.failures .. args.queue, 0, args.limit - 1, "REV")) do
  local members = members_of(args.queue, group)
  local first = redis.call("ZRANGE", members, 0, 0, "WITHSCORES")
  local last = redis.call("ZRANGE", members, -1, -1, "WITHSCORES")
  local cause = last[1] and redis.call("HGET", key.task .. last[1]:sub(2), "cause")
  if cause then
    local count = redis.call("ZCARD", members)
    rows[#rows + 1] = {group, pattern_of(cause), count, first[2], last[2], last[1]:sub(2)}
  end
end
return rows
