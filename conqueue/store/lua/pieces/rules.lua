-- A queue's limits, as declare.lua recorded them, and whether it is paused.
-- A rate is a pair: tasks, and the window in ms.
local known_rules = {}

local function rules_of(queue)
  if not known_rules[queue] then
    local found = redis.call("HMGET", key.queue .. queue, "limits", "paused")
    known_rules[queue] = found[1] and cjson.decode(found[1]) or {}
    known_rules[queue].paused = found[2] and true
  end
  return known_rules[queue]
end
