--use wake
-- A worker with many queues names most of them by one *roster*, so that no claim looks at them all.
-- A roster is a sorted set of its queues that may have tasks, the next to try first. Then come
-- "" and, until they are woken, the queues whose tasks must wait; all of those are scored "inf".
-- Each queue lists its rosters as "ROSTER RANK WEIGHT,". With weights the rank is 0, and a queue's
-- score is the tasks that it has been served, divided by its weight.
local ROSTER_MS = 3600000

local function is_roster(name)
  return name:sub(1, 1) == "*"
end

local function count_in_roster(roster)
  return redis.call("ZCOUNT", key.roster .. roster, "-inf", "(+inf")
end

local function set_aside(roster, queue)
  redis.call("ZADD", key.roster .. roster, "+inf", queue)
end

local function charge_share(roster, queue, tasks)
  local rosters = redis.call("HGET", key.queue .. queue, "rosters") or ""
  for name, rank, weight in rosters:gmatch("(%S+) (%S+) (%S+),") do
    local served = name == roster and rank == "0" and redis.call("ZSCORE", key.roster .. roster, queue)
    if served and served ~= "inf" then redis.call("ZADD", key.roster .. roster, served + tasks / weight, queue) end
  end
end
