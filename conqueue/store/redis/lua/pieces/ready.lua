--use rules, clock, lists
-- How much a child could claim from a queue now: its unkeyed tasks, and the keys whose turn it is.
-- `takes` is "fresh" tasks, "suspects" or "all".
local function count_ready(queue, takes)
  local ready = takes ~= "fresh" and redis.call("ZCARD", key.suspects .. queue) or 0
  if takes ~= "suspects" then
    ready = ready + (call_list("LLEN", key.ready .. queue) or 0)
    if redis.call("EXISTS", key.turns .. queue, key.throttled .. queue) > 0 then
      ready = ready + redis.call("ZCARD", key.turns .. queue)
        + redis.call("ZCOUNT", key.throttled .. queue, "-inf", NOW)
    end
  end
  return ready > 0 and not rules_of(queue).closed and ready or 0
end
