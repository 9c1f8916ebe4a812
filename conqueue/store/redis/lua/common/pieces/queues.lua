-- A queue's *rules*: its limits, as declare.lua recorded them, and how many of its tasks are running;
-- whether it is paused, or closed by its rate; whether it has a task_ended hook, or has had tasks that
-- expire. A rate is a pair: tasks, and the window in ms.
local known_rules = {}

function queues.rules(queue)
  if not known_rules[queue] then
    local found = redis.call("HMGET", key.queue .. queue, "limits", "paused", "closed_until", "hooked", "expiring", "running")
    local rules = found[1] and cjson.decode(found[1]) or {}
    rules.running = number(found[6])
    if found[2] then rules.paused = true end
    if found[2] or number(found[3]) > now then rules.closed = true end
    if found[4] then rules.hooked = true end
    if found[5] then rules.expiring = true end
    known_rules[queue] = rules
  end
  return known_rules[queue]
end

function queues.forget_rules(queue)
  known_rules[queue] = nil
end

-- How many more tasks max_running allows. A Cluster goes by permits instead: see limits.lua.
function queues.free_slots(rules)
  return rules.max_running and not tag and rules.max_running - rules.running or math.huge
end

-- Whether its tasks must wait, until something wakes it.
function queues.is_blocked(rules)
  return rules.closed or queues.free_slots(rules) <= 0
end

function queues.add_running(queue, count)
  local rules = queues.rules(queue)
  rules.running = redis.call("HINCRBY", key.queue .. queue, "running", string.format("%d", count))
  if count < 0 and rules.max_running and not tag then rules.has_freed_slots = true end
end

-- How much a child could claim from a queue now: its unkeyed tasks, and the keys whose turn it is.
-- `takes` is "fresh" tasks, "suspects", or else both.
function queues.count_ready(queue, takes)
  local ready = takes ~= "fresh" and redis.call("ZCARD", key.suspects .. queue) or 0
  if takes ~= "suspects" then
    ready = ready + (use("lists").call("LLEN", key.ready .. queue) or 0)
    if redis.call("EXISTS", key.turns .. queue, key.throttled .. queue) > 0 then
      ready = ready + redis.call("ZCARD", key.turns .. queue)
        + redis.call("ZCOUNT", key.throttled .. queue, "-inf", NOW)
    end
  end
  local rules = ready > 0 and queues.rules(queue)
  return rules and not rules.closed and math.max(0, math.min(ready, queues.free_slots(rules))) or 0
end

-- A script that may have ended claims calls this last.
function queues.wake_for_free_slots()
  for queue, rules in pairs(known_rules) do
    local ready = rules.has_freed_slots and queues.free_slots(rules) > 0 and queues.count_ready(queue) or 0
    if ready > 0 then use("wake").for_tasks(queue, ready) end
  end
end
