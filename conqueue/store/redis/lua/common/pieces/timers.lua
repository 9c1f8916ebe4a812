-- A timer is named "KIND SUBJECT". Upkeep fires it. Those of whole queues are kept apart from the
-- deadlines of single tasks and keys, of which a great many can fall due at once. Timeouts, which
-- end a wait for someone outside, are apart too, so that a test can skip the others alone.
--use wake
local function add_to(set, name, at)
  local moved = redis.call("ZADD", set, "LT", "CH", at, name) == 1
  -- Regular upkeep learns of later timers in time.
  if moved and at < now + 1000 and redis.call("ZRANGE", set, 0, 0)[1] == name then
    wake.upkeep()
  end
end

function timers.set(name, at)
  add_to(key.timers, name, at)
end

function timers.set_deadline(name, at)
  add_to(key.deadlines, name, at)
end

function timers.set_timeout(name, at)
  add_to(key.timeouts, name, at)
end
