-- A queue's limits, as declare.lua recorded them, and whether it is paused, closed by its rate, or
-- has a task_ended hook. A rate is a pair: tasks, and the window in ms.
--use lists
local known_rules = {}

function queues.rules(queue)
  if not known_rules[queue] then
    local found = redis.call("HMGET", key.queue .. queue, "limits", "paused", "closed_until", "hooked")
    known_rules[queue] = found[1] and cjson.decode(found[1]) or {}
    known_rules[queue].paused = found[2] and true
    known_rules[queue].hooked = found[4] and true
    known_rules[queue].closed = found[2] or (found[3] and tonumber(found[3]) > now)
  end
  return known_rules[queue]
end

function queues.forget_rules(queue)
  known_rules[queue] = nil
end

-- How much a child could claim from a queue now: its unkeyed tasks, and the keys whose turn it is.
-- `takes` is "fresh" tasks, "suspects" or "all".
function queues.count_ready(queue, takes)
  local ready = takes ~= "fresh" and redis.call("ZCARD", key.suspects .. queue) or 0
  if takes ~= "suspects" then
    ready = ready + (lists.call("LLEN", key.ready .. queue) or 0)
    if redis.call("EXISTS", key.turns .. queue, key.throttled .. queue) > 0 then
      ready = ready + redis.call("ZCARD", key.turns .. queue)
        + redis.call("ZCOUNT", key.throttled .. queue, "-inf", NOW)
    end
  end
  return ready > 0 and not queues.rules(queue).closed and ready or 0
end
