-- A queue's limits, as declare.lua recorded them, and whether it is paused, closed by its rate, or
-- has a task_ended hook. A rate is a pair: tasks, and the window in ms.
--use clock
local known_rules = {}

local function rules_of(queue)
  if not known_rules[queue] then
    local found = redis.call("HMGET", key.queue .. queue, "limits", "paused", "closed_until", "hooked")
    known_rules[queue] = found[1] and cjson.decode(found[1]) or {}
    known_rules[queue].paused = found[2] and true
    known_rules[queue].hooked = found[4] and true
    known_rules[queue].closed = found[2] or (found[3] and tonumber(found[3]) > now)
  end
  return known_rules[queue]
end
