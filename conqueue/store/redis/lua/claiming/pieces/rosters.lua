-- A worker with many queues names most of them by one *roster*, so that no claim looks at them all.
-- A roster is a sorted set of its queues that may have tasks, the next to try first. Then come
-- "" and, until they are woken, the queues whose tasks must wait; all of those are scored "inf".
-- Each queue lists its rosters as "ROSTER RANK WEIGHT,". With weights the rank is 0, and a queue's
-- score is the tasks that it has been served, divided by its weight. Queues that share a rank have
-- "turns" for a weight, and each claim puts its queue behind the others by a fraction of a rank.
-- A worker with a task_ended hook has one more roster, of the hidden queues with its endings.
--use queues, ready
rosters.LIFETIME_MS = 3600000

function rosters.is_roster(name)
  return name:sub(1, 1) == "*"
end

function rosters.lists_endings(roster)
  return roster:find(ENDINGS_SUFFIX, 1, true)
end

function rosters.count_ready(roster)
  return redis.call("ZCOUNT", key.roster .. roster, "-inf", "(+inf")
end

function rosters.set_aside(roster, queue)
  redis.call("ZADD", key.roster .. roster, "+inf", queue)
end

function rosters.charge_share(roster, queue, count)
  local listed, joined = key.roster .. roster, redis.call("HGET", key.queue .. queue, "rosters") or ""
  for name, rank, weight in joined:gmatch("(%S+) (%S+) (%S+),") do
    local score = name == roster and (rank == "0" or weight == "turns") and redis.call("ZSCORE", listed, queue)
    if score and score ~= "inf" and rank == "0" then
      redis.call("ZADD", listed, score + count / weight, queue)
    elseif score and score ~= "inf" then
      local above = string.format("(%d", rank + 1)
      local last = redis.call("ZRANGE", listed, above, rank, "BYSCORE", "REV", "LIMIT", 0, 1, "WITHSCORES")
      redis.call("ZADD", listed, string.format("%.17g", (last[2] or rank) + 2 ^ -36), queue)
    end
  end
end

-- Claims from the first of its queues for which `try_queue` gives a reply.
function rosters.try(try_queue, roster, room, sizes, passed_over)
  local listed, passed, skip = key.roster .. roster, 0, {}
  for _, queue in ipairs(passed_over) do skip[queue] = true end
  for _ = 1, 250 + #passed_over do
    local queue = redis.call("ZRANGE", listed, passed, passed)[1]
    if not queue or queue == "" then return nil end
    if skip[queue] then
      passed = passed + 1
    else
      local rules = queues.rules(queue)
      local lacks_a_permit = tag and rules.max_running and not rules.closed and use("limits").waits_for_a_permit(queue)
      local reply = not lacks_a_permit and try_queue(queue, sizes[queue] or room, roster)
      if reply then return reply end
      if lacks_a_permit or ready.is_blocked(queue) then rosters.set_aside(roster, queue) else redis.call("ZREM", listed, queue) end
    end
  end
  return {"again", roster}
end
