--use rules, turns
-- How much a child could claim from a queue now: its unkeyed tasks, and the keys whose turn it is.
local function count_ready(queue)
  local ready = redis.call("LLEN", key.ready .. queue)
    + redis.call("ZCOUNT", key.turns .. queue, "-inf", now_us + TURN_SLACK)
  return ready > 0 and not rules_of(queue).paused and ready or 0
end
