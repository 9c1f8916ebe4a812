-- Replies {the time, {name, time of tick, timing} for some of the schedules that are due}.
--use even_when_full, owners
local DORMANT_MS = 90 * 86400000
local due = {}
for _, name in ipairs(redis.call("ZRANGEBYSCORE", key.ticks, "-inf", now, "LIMIT", 0, 200)) do
  local found = redis.call("HMGET", key.schedule .. name, "next", "timing", "owners")
  if found[1] and owners.is_wanted(found[3]) then
    due[#due + 1] = {name, found[1], found[2]}
  else
    -- It was deleted from the code, or its workers are down. If they return, it catches up.
    redis.call("ZREM", key.ticks, name)
    redis.call("PEXPIRE", key.schedule .. name, DORMANT_MS)
  end
end
return {now, due}
