-- Waking idle children, and the supervisors that run timers.
function wake.worker_of(lease)
  return lease:match("^(.*)%.%d+$") or lease
end

-- A message is only a hint, so a user who has no channels does without. The client logs that.
function wake.publish(name, message)
  return type(redis.pcall("PUBLISH", name, message)) == "number"
end

-- Wakes up to `count` of the children in a set.
function wake.children(sleepers, count)
  for _, lease in ipairs(redis.call("SPOP", sleepers, count)) do
    -- It either listens or is parked: it blocks on a list, with its next claim behind that.
    if not tag and redis.call("RPUSH", key.doorbell .. lease, "1") == 1 then
      redis.call("PEXPIRE", key.doorbell .. lease, "10000")
    end
    if not wake.publish(channel.wake .. lease, shard) then
      redis.call("SADD", sleepers, lease) -- its supervisor's upkeep will wake it
    elseif tag then
      -- That child may be busy in another shard, so its supervisor looks again in a moment.
      wake.publish(channel.upkeep .. wake.worker_of(lease), shard .. " later")
    end
  end
end

-- Says that a queue has that many new tasks: to its own sleepers, and to its rosters'.
-- See rosters.lua.
function wake.for_tasks(queue, count)
  wake.children(key.sleepers .. queue, count)
  local rosters = redis.call("HGET", key.queue .. queue, "rosters")
  for roster, rank in (rosters or ""):gmatch("(%S+) (%S+) %S+,") do
    local first = redis.call("ZRANGE", key.roster .. roster, "0", "0", "WITHSCORES")
    if first[1] then
      -- Under weights, a queue that was empty has not saved up its share.
      local score = rank ~= "0" and rank or first[1] ~= "" and first[2] or 0
      if (redis.call("ZSCORE", key.roster .. roster, queue) or "inf") == "inf" then
        redis.call("ZADD", key.roster .. roster, score, queue)
      end
      wake.children(key.sleepers .. roster, count)
    end
  end
end

local upkeep_asked = false

function wake.upkeep()
  if not upkeep_asked then wake.publish(channel.upkeep, shard) end
  upkeep_asked = true
end
