-- Describe the groups in which tasks failed last. Inputs: queue, limit.
-- Replies {fingerprint, count, first time, last time, and the last task's id, cause and place} for each.
--use causes
local rows = {}
for _, fingerprint in ipairs(redis.call("ZRANGE", key.failures .. args.queue, 0, args.limit - 1, "REV")) do
  local members = causes.members(args.queue, fingerprint)
  local first = redis.call("ZRANGE", members, 0, 0, "WITHSCORES")
  local last = redis.call("ZRANGE", members, -1, -1, "WITHSCORES")
  local found = last[1] and redis.call("HMGET", key.task .. last[1]:sub(2), "cause", "place")
  if found and found[1] then
    local count = redis.call("ZCARD", members)
    rows[#rows + 1] = {fingerprint, count, first[2], last[2], last[1]:sub(2), found[1], found[2] or ""}
  end
end
return rows
