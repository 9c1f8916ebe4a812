--use clock, wake
-- A timer is named "KIND SUBJECT". Upkeep fires it. Those of whole queues are kept apart from the
-- deadlines of single tasks and keys, of which a great many can fall due at once.
local function set_in(timers, name, at)
  local moved = redis.call("ZADD", timers, "LT", "CH", at, name) == 1
  -- Regular upkeep learns of later timers in time.
  if moved and at < now + 1000 and redis.call("ZRANGE", timers, 0, 0)[1] == name then
    ask_for_upkeep()
  end
end

local function set_timer(name, at)
  set_in(key.timers, name, at)
end

local function set_deadline(name, at)
  set_in(key.deadlines, name, at)
end
