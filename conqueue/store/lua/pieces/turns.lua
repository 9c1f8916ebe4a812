--use clock
-- Each key of a queue has a line of its own. The keys that may run are in a sorted set, scored in
-- microseconds by when their turn comes. A key that is blocked is not in it, or is scored in the
-- future, so a claim never looks at it or at its tasks.
local now_us = time[1] * 1000000 + time[2]
local TURN_SLACK = 500 -- room for the turns that one script hands out
local turns_given = 0

local function next_turn()
  turns_given = math.min(turns_given + 1, TURN_SLACK)
  return string.format("%d", now_us + turns_given)
end

local function turn_at(ms)
  return ms * 1000 + TURN_SLACK
end

local function line_of(queue, task_key)
  return key.line .. queue .. " " .. task_key
end
