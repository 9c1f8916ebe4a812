-- Rates and permits. A claim checks its keys' rates and, on a single Redis, its queue's limits.
-- On a Cluster those live in the queue's home shard. A child takes *permits* there, claims in any
-- shard, and then says how many it used. Each lease has "RUNNING RESERVED" in a hash.
-- A rate's log has the time of each claim in the last window, so that no window can hold more.
-- Times are rounded down, hence the extra millisecond.
--use queues, timers, wake

-- Returns how many claims the rate allows now, and when it will next allow one more.
function limits.rate_room(log, rate)
  redis.call("ZREMRANGEBYSCORE", log, "-inf", now - rate[2] - 1)
  local used = redis.call("ZCARD", log)
  if used == 0 then return rate[1] end
  local index = math.max(0, used - rate[1])
  local claimed_at = tonumber(redis.call("ZRANGE", log, index, index, "WITHSCORES")[2])
  if claimed_at > now + 1 then -- the clock has stepped back, so the log steps back with it
    local last = redis.call("ZRANGE", log, -1, -1, "WITHSCORES")[2]
    redis.call("ZUNIONSTORE", log, 1, log, "WEIGHTS", string.format("%.17g", now / last))
    redis.call("PEXPIRE", log, rate[2] + 1000)
    claimed_at = claimed_at + now - last
  end
  return rate[1] - used, math.ceil(claimed_at) + rate[2] + 1
end

local claims_logged = 0

function limits.log_claims(log, rate, count)
  local items = {}
  for i = 1, count do
    claims_logged = claims_logged + 1
    items[2 * i - 1], items[2 * i] = now, time[1] .. "." .. time[2] .. "." .. claims_logged
  end
  redis.call("ZADD", log, unpack(items))
  redis.call("PEXPIRE", log, rate[2] + 1000)
end

-- Claims pass the queue over until then.
function limits.close(queue, until_ms)
  redis.call("HSET", key.queue .. queue, "closed_until", until_ms)
  timers.set("wake " .. queue, until_ms)
  queues.rules(queue).closed = true
end

function limits.room_or_close(queue)
  local room, opens_at = limits.rate_room(key.rate .. queue, queues.rules(queue).rate)
  if room <= 0 then limits.close(queue, opens_at) end
  return room
end

-- Returns how many permits are free, the limit that is tightest, and when a rate will open.
function limits.free_permits(queue, for_one_call)
  local rules, running, reserved = queues.rules(queue), 0, 0
  for _, held in ipairs(redis.call("HVALS", key.permits .. queue)) do
    local own_running, own_reserved = held:match("(%d+) (%d+)")
    running, reserved = running + own_running, reserved + own_reserved
  end
  local free = (rules.slots or rules.max_running or 1e9) - running - reserved -- format 1 has permits on a single Redis too
  if for_one_call and free > 0 then free = 1e9 end
  if not rules.rate then return free, "max_running" end
  local room, opens_at = limits.rate_room(key.rate .. queue, rules.rate)
  if free <= room - reserved then return free, "max_running" end
  return room - reserved, "rate", opens_at
end

function limits.wake_for_permits(queue)
  local roster_waits = redis.call("HEXISTS", key.queue .. queue, "set_aside") == 1
  if not roster_waits and redis.call("EXISTS", key.permit_sleepers .. queue) == 0 then return end
  local free, _, opens_at = limits.free_permits(queue)
  if free > 0 then
    wake.children(key.permit_sleepers .. queue, free)
    if roster_waits then
      redis.call("HDEL", key.queue .. queue, "set_aside")
      wake.for_tasks(queue, free)
    end
  elseif opens_at then
    timers.set("wake " .. queue, opens_at)
  end
end

-- For a roster: whether max_running has no permit, as far as this shard knows. If so, the queue is
-- woken when it has one.
function limits.waits_for_a_permit(queue)
  local free, limit = limits.free_permits(queue)
  if free > 0 or limit ~= "max_running" then return false end
  return redis.call("HSET", key.queue .. queue, "set_aside", 1)
end

function limits.hold_permits(queue, lease, running, reserved, used)
  local rate = queues.rules(queue).rate
  if rate and used > 0 then limits.log_claims(key.rate .. queue, rate, used) end
  if running + reserved == 0 then return redis.call("HDEL", key.permits .. queue, lease) end
  redis.call("HSET", key.permits .. queue, lease, running .. " " .. reserved)
end

-- What it had reserved may have been claimed, so that counts towards the rate.
function limits.drop_permits(queue, lease)
  redis.call("SREM", key.permit_sleepers .. queue, lease)
  local held = redis.call("HGET", key.permits .. queue, lease)
  if not held then return end
  limits.hold_permits(queue, lease, 0, 0, tonumber(held:match(" (%d+)")))
  limits.wake_for_permits(queue)
end
