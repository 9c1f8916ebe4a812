-- Whether a queue has anything for a child now.
--use lists, queues

-- Whether its tasks must wait, until something wakes it.
function ready.is_blocked(queue)
  return queues.rules(queue).closed or (queues.rules(queue).slots or 1) <= 0
end

-- Enough to wake children for: its unkeyed tasks of the first few priorities, and the keys whose turn
-- it is. `takes` is "fresh" tasks, "suspects", or else both.
function ready.count(queue, takes)
  local count = takes ~= "fresh" and redis.call("ZCARD", key.suspects .. queue) or 0
  if takes ~= "suspects" then
    count = count + (lists.call("LLEN", key.ready .. queue) or 0)
    if redis.call("EXISTS", key.turns .. queue, key.throttled .. queue, key.levels .. queue) > 0 then
      for _, priority in ipairs(redis.call("ZRANGE", key.levels .. queue, 0, 15)) do
        count = count + redis.call("LLEN", use("levels").list(queue, priority))
      end
      count = count + redis.call("ZCARD", key.turns .. queue) + redis.call("ZCOUNT", key.throttled .. queue, "-inf", NOW)
    end
  end
  return count > 0 and not ready.is_blocked(queue) and math.min(count, queues.rules(queue).slots or count) or 0
end
