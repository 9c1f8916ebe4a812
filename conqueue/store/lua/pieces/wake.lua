-- Waking idle children, and the supervisors that run timers.
local tag = base:match("{(%d+)")
local shard = tag or "0"

local function worker_of(lease)
  return lease:match("^(.*)%.%d+$") or lease
end

-- Wakes up to `count` of the children in a set.
local function wake(sleepers, count)
  for _, lease in ipairs(redis.call("SPOP", sleepers, count)) do
    -- A child that does not listen is parked: it blocks on a list, with its next claim behind that.
    if redis.call("PUBLISH", channel.wake .. lease, shard) == 0 and not tag then
      redis.call("RPUSH", key.doorbell .. lease, "1")
      redis.call("PEXPIRE", key.doorbell .. lease, "10000")
    end
    -- That child may be busy in another shard, so its supervisor looks again in a moment.
    if tag then redis.call("PUBLISH", channel.upkeep .. worker_of(lease), shard .. " later") end
  end
end

local upkeep_asked = false

local function ask_for_upkeep()
  if not upkeep_asked then redis.call("PUBLISH", channel.upkeep, shard) end
  upkeep_asked = true
end
