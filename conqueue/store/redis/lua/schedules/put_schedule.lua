-- Add or replace a schedule. One whose timing is unchanged keeps its next tick.
-- Inputs: name; first, the time of its first tick; worker and age_ms, if that worker's code
--   declares it; then its timing, its task's spec and its payload. Replies "stored".
--use owners, wake
local schedule = key.schedule .. args.name
local timing, spec, data = next_argument(), next_argument(), next_argument()
if args.worker then redis.call("HDEL", key.meta, "") end -- see even_when_full.lua
local old = redis.call("HMGET", schedule, "timing", "next", "owners")

local next_at = old[2]
if not args.worker or not owners.is_overruled(schedule, args.age_ms) then
  next_at = old[1] == timing and old[2] or args.first
  redis.call(
    "HSET", schedule, "timing", timing, "task", spec, "data", data, "next", next_at,
    "recorder", args.worker or "", "recorded", now - args.age_ms
  )
end
if args.worker then
  local living = owners.living(old[3] or "")
  if not (old[3] or ""):find(args.worker, 1, true) then living[#living + 1] = args.worker end
  redis.call("HSET", schedule, "owners", table.concat(living, " "))
else
  redis.call("HDEL", schedule, "owners")
end
redis.call("PERSIST", schedule)
redis.call("ZADD", key.ticks, next_at, args.name)
if tonumber(next_at) < now + 1000 then wake.upkeep() end
return "stored"
