-- A supervisor's regular call: renew its leases, reap dead ones, fire timers, wake sleepers.
-- Inputs: worker, about (JSON), leases, lease_ms, queues, announce; limits (JSON by queue) and
--   age_ms, how long ago the worker started; http, whether it runs HTTP tasks; skip_ms, by which a
--   test fires timers early.
-- Replies with the JSON of store/claiming.py's Upkeep.
--use even_when_full, inputs, release, ready, withdraw, dependencies, permits
local QUIET_MS, STEPS = 3000, 250

-- The latest worker to start wins, also when all come back after Redis has lost its data.
local function record_limits()
  for queue, limits in pairs(args.limits or {}) do
    local rules = key.queue .. queue
    if now - args.age_ms >= number(redis.call("HGET", rules, "recorded")) then
      -- Keys that wait for the old rate get their turn now, and are judged by the new one.
      local old, turns = redis.call("HGET", rules, "limits"), key.turns .. queue
      if old and old ~= limits and old:find("rate_per_key") then
        redis.call("ZUNIONSTORE", turns, 1, turns, "WEIGHTS", 0)
      end
      redis.call("HSET", rules, "limits", limits, "recorded", now - args.age_ms)
    end
  end
end

local function renew()
  local registered = redis.call("HSET", key.workers, args.worker, args.about) == 1
  if registered then
    if args.http then redis.call("HSET", key.meta, "http", 1) end
    for _, queue in ipairs(args.queues) do redis.call("SADD", key.queues, queue) end
    record_limits()
  end
  redis.call("ZADD", key.leases, now + args.lease_ms, args.worker)
  for _, lease in ipairs(args.leases) do
    if redis.call("ZADD", key.leases, now + args.lease_ms, lease) == 1 then
      redis.call("HSET", key.served, lease, cjson.encode(args.queues))
    end
  end
  return registered
end

-- After an outage every lease looks dead. Living workers get a moment to renew theirs.
local function may_reap()
  local last, quiet_until = unpack(redis.call("HMGET", key.meta, "upkeep", "quiet_until"))
  if now - number(last) > math.min(1500, args.lease_ms / 2) then
    quiet_until = now + QUIET_MS
  end
  redis.call("HSET", key.meta, "upkeep", now, "quiet_until", quiet_until)
  return now >= tonumber(quiet_until)
end

-- Returns whether any lease had run out.
local function reap()
  local dead = redis.call("ZRANGEBYSCORE", key.leases, "-inf", now, "LIMIT", 0, 4)
  if may_reap() and #dead > 0 then
    for _, lease in ipairs(dead) do
      local message = "The worker " .. worker_of(lease) .. " died or lost its lease."
      release(lease, own_error("ProcessDied", message))
    end
    ask_for_upkeep()
  end
  return #dead > 0
end

local TIMERS = {promote = promote, expire = expire}

local function wake_for(queue)
  local ready = count_ready(queue)
  if ready > 0 then wake(key.sleepers .. queue, ready) end
  wake_for_permits(queue)
  return ready
end

-- A rate has opened.
function TIMERS.wake(queue)
  wake_for(queue)
  local turns = key.turns .. queue
  local later = redis.call("ZRANGEBYSCORE", turns, turn_at(now + 1), "+inf", "WITHSCORES", "LIMIT", 0, 1)
  if later[2] then set_timer("wake " .. queue, math.floor(later[2] / 1000)) end
end

-- The wait that a handler asked for, for a whole key, is over unless another made it longer.
function TIMERS.resume(subject, limit)
  local queue, task_key = subject:match("^(%S+) (.*)$")
  local until_ms = number(redis.call("HGET", key.held .. queue, task_key))
  if until_ms > limit then return set_timer("resume " .. subject, until_ms) end
  redis.call("HDEL", key.held .. queue, task_key)
  if redis.call("EXISTS", line_of(queue, task_key)) == 1 then offer_turn(queue, task_key) end
end

local function fire_timers()
  local steps, limit = 0, now + (args.skip_ms or 0)
  while steps < STEPS do
    local name = redis.call("ZRANGEBYSCORE", key.timers, "-inf", limit, "LIMIT", 0, 1)[1]
    if not name then return end
    redis.call("ZREM", key.timers, name)
    local kind, space = name:match("^(%S+) ()")
    steps = steps + 1 + (TIMERS[kind](name:sub(space), limit) or 0)
  end
end

-- This is how raw pushes are noticed, and it makes up for any wake-up that went astray.
local function wake_for_ready_tasks()
  local any = false
  for _, queue in ipairs(args.queues) do
    local waits_for_a_rate = redis.call("EXISTS", key.turns .. queue) == 1
    any = wake_for(queue) > 0 or any or waits_for_a_rate and not rules_of(queue).paused
  end
  return any
end

local function find_cancelled()
  local found, ours = redis.call("HGETALL", key.cancelling), nil
  for i = 1, #found, 2 do
    if worker_of(found[i + 1]:match("^(.*)/")) == args.worker then
      ours = ours or {}
      ours[found[i]] = found[i + 1]
    end
  end
  return ours
end

local registered = renew()
local any_dead = reap()
fire_timers()
local chores_done = run_chores()
write_tallies()
local any_ready = wake_for_ready_tasks()
local next_timer = redis.call("ZRANGE", key.timers, 0, 0, "WITHSCORES")[2]
local next_timer_ms = not chores_done and 0 or next_timer and math.max(0, next_timer - now)
local next_tick = redis.call("ZRANGE", key.ticks, 0, 0, "WITHSCORES")[2]
local outboxes = tag and redis.call("SMEMBERS", key.outboxes) or {}
for i, target in ipairs(outboxes) do outboxes[i] = tonumber(target) end
local held_until, departures = unpack(redis.call("HMGET", key.meta, "held_until", "departures"))
local any_held = now <= number(held_until)
return cjson.encode({
  registered = registered, departures = number(departures),
  next_tick_ms = next_tick and math.max(0, next_tick - now),
  outboxes = outboxes[1] and outboxes or nil,
  next_timer_ms = next_timer_ms, cancelled = find_cancelled(),
  work_left = any_dead or any_ready or any_held or #outboxes > 0 or next_timer_ms == 0,
})
