--use clock
-- Each key of a queue has a line of its own. The keys that may run are in a sorted set, in the order
-- of their turns. A key that is blocked is not in it, so a claim never looks at it or at its tasks.
-- Turns are counted and not timed, because Redis's clock can step back.
local last_turns = {}

local function next_turn(queue)
  local last = last_turns[queue] or redis.call("ZRANGE", key.turns .. queue, "-1", "-1", "WITHSCORES")[2]
  last_turns[queue] = math.max(0, last or 0) + 1
  return string.format("%d", last_turns[queue])
end

local function line_of(queue, task_key)
  return key.line .. queue .. " " .. task_key
end

-- Keys that wait for their rate are scored by when it opens. Gives turns to some whose time has come.
local function unthrottle(queue)
  local open = redis.call("ZRANGEBYSCORE", key.throttled .. queue, "-inf", NOW, "LIMIT", 0, 250)
  if #open == 0 then return end
  local turns = {}
  for i, task_key in ipairs(open) do turns[2 * i - 1], turns[2 * i] = next_turn(queue), task_key end
  redis.call("ZADD", key.turns .. queue, "NX", unpack(turns))
  redis.call("ZREM", key.throttled .. queue, unpack(open))
end
