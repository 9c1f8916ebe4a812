-- Given `limit` (0 for none), replies with the names of the schedules that tick next.
-- Given `names`, replies with {name, fields} for those that are wanted.
--use owners
if args.limit then return redis.call("ZRANGE", key.ticks, 0, args.limit - 1) end
local rows = {}
for _, name in ipairs(args.names) do
  local fields = redis.call(
    "HMGET", key.schedule .. name, "timing", "task", "next", "last_at", "last_id", "owners", "last_run"
  )
  if fields[1] and owners.is_wanted(fields[6]) then rows[#rows + 1] = {name, fields} end
end
return rows
