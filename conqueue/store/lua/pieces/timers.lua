--use clock, wake
-- A timer is named "KIND SUBJECT". Upkeep fires it.
local function set_timer(name, at)
  local moved = redis.call("ZADD", key.timers, "LT", "CH", at, name) == 1
  -- Regular upkeep learns of later timers in time.
  if moved and at < now + 1000 and redis.call("ZRANGE", key.timers, 0, 0)[1] == name then
    ask_for_upkeep()
  end
end
