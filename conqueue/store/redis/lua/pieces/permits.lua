--use rules, rates, wake, timers
-- A limit on a whole queue lives in the queue's home shard. A child takes permits there, claims in
-- any shard, and then says how many it used. Each lease has "RUNNING RESERVED" in a hash.
local function has_permits(rules)
  return rules.max_running or rules.rate
end

-- Returns how many permits are free, the limit that is tightest, and when a rate will open.
local function free_permits(queue)
  local rules, running, reserved = rules_of(queue), 0, 0
  for _, held in ipairs(redis.call("HVALS", key.permits .. queue)) do
    local own_running, own_reserved = held:match("(%d+) (%d+)")
    running, reserved = running + own_running, reserved + own_reserved
  end
  local free = (rules.max_running or 1e9) - running - reserved
  if not rules.rate then return free, "max_running" end
  local room, opens_at = rate_room(key.rate .. queue, rules.rate)
  if free <= room - reserved then return free, "max_running" end
  return room - reserved, "rate", opens_at
end

local function wake_for_permits(queue)
  local roster_waits = redis.call("HEXISTS", key.queue .. queue, "set_aside") == 1
  if not roster_waits and redis.call("EXISTS", key.permit_sleepers .. queue) == 0 then return end
  local free, _, opens_at = free_permits(queue)
  if free > 0 then
    wake(key.permit_sleepers .. queue, free)
    if roster_waits then
      redis.call("HDEL", key.queue .. queue, "set_aside")
      wake_for_tasks(queue, free)
    end
  elseif opens_at then
    set_timer("wake " .. queue, opens_at)
  end
end

-- For a roster: whether max_running has no permit, as far as this shard knows. If so, the queue is
-- woken when it has one.
local function waits_for_a_permit(queue)
  local free, limit = free_permits(queue)
  if free > 0 or limit ~= "max_running" then return false end
  return redis.call("HSET", key.queue .. queue, "set_aside", 1)
end

local function hold_permits(queue, lease, running, reserved, used)
  local rate = rules_of(queue).rate
  if rate and used > 0 then log_claims(key.rate .. queue, rate, used) end
  if running + reserved == 0 then return redis.call("HDEL", key.permits .. queue, lease) end
  redis.call("HSET", key.permits .. queue, lease, running .. " " .. reserved)
end

-- What it had reserved may have been claimed, so that counts towards the rate.
local function drop_permits(queue, lease)
  redis.call("SREM", key.permit_sleepers .. queue, lease)
  local held = redis.call("HGET", key.permits .. queue, lease)
  if not held then return end
  hold_permits(queue, lease, 0, 0, tonumber(held:match(" (%d+)")))
  wake_for_permits(queue)
end
