-- Records which queues have a task_ended hook, and drops the endings that nobody wants any more.
-- declare.lua and upkeep.lua call it.
-- Such a queue's hash has "hooked": when the latest worker with the hook started. The hash of its
-- hidden queue has "by WORKER" for each such worker, and "lapses", when the record ends unless one
-- of them lives. The sorted set `hooked` says when upkeep should next review each of these queues.
--use lists, queues
local HOUR_MS, DAY_MS = 3600000, 86400000
local UNSERVED_MS = 30 * DAY_MS

local function has_living_owner(hidden)
  local living = false
  for _, field in ipairs(redis.call("HKEYS", hidden)) do
    local owner = field:match("^by (.*)")
    if owner and redis.call("ZSCORE", key.leases, owner) then
      living = true
    elseif owner then
      redis.call("HDEL", hidden, field)
    end
  end
  return living
end

local function clear_hook(queue)
  redis.call("HDEL", key.queue .. queue, "hooked")
  redis.call("ZADD", key.hooked, 0, queue)
  queues.known[queue] = nil
end

-- As with limits, the record stays while a worker with the hook lives. Then a worker without it
-- clears the record, if it started later. An earlier one waits, since the other may be restarting.
function hooks.choose(queue, has_hook, started)
  local hash, hidden = key.queue .. queue, key.queue .. queue .. ENDINGS_SUFFIX
  local recorded = tonumber(redis.call("HGET", hash, "hooked") or "")
  if has_hook then
    has_living_owner(hidden) -- so that the dead do not pile up
    redis.call("HSET", hash, "hooked", string.format("%d", math.max(started, recorded or 0)))
    redis.call("HSET", hidden, "by " .. args.worker, 1, "lapses", now + UNSERVED_MS)
    redis.call("ZADD", key.hooked, now + DAY_MS, queue)
    queues.known[queue] = nil
  elseif recorded and not has_living_owner(hidden) then
    if started >= recorded then return clear_hook(queue) end
    local lapses = math.min(redis.call("HGET", hidden, "lapses") or math.huge, now + HOUR_MS)
    redis.call("HSET", hidden, "lapses", lapses)
    redis.call("ZADD", key.hooked, "LT", lapses, queue)
  end
end

-- Returns how many it dropped.
local function drop_endings(hidden, most)
  local entries = lists.call("LPOP", key.ready .. hidden, most) or {}
  for _, set in ipairs({key.scheduled .. hidden, key.suspects .. hidden}) do
    for _, member in ipairs(redis.call("ZRANGE", set, 0, most - 1)) do
      redis.call("ZREM", set, member)
      entries[#entries + 1] = member:match("\1.*")
    end
  end
  for _, entry in ipairs(entries) do
    if redis.call("HDEL", key.tasks, entry) == 0 then redis.call("DEL", key.task .. entry:sub(2)) end
  end
  return #entries
end

-- Returns how many steps it took.
local function review(queue)
  local name = queue .. ENDINGS_SUFFIX
  local hidden = key.queue .. name
  if queues.rules(queue).hooked then
    local lapses = not has_living_owner(hidden) and tonumber(redis.call("HGET", hidden, "lapses") or "")
      or now + UNSERVED_MS
    if lapses > now then
      redis.call("HSET", hidden, "lapses", lapses)
      redis.call("ZADD", key.hooked, math.min(lapses, now + DAY_MS), queue)
      return 5
    end
    clear_hook(queue)
  end
  local dropped = drop_endings(name, 250)
  if dropped > 0 then return dropped end
  if number(redis.call("HGET", hidden, "running")) > 0 then -- a dead worker's claims will return
    redis.call("ZADD", key.hooked, now + 5000, queue)
  else
    redis.call("DEL", hidden, key.removed .. name, key.retried .. name)
    redis.call("SREM", key.suspected, name)
    redis.call("ZREM", key.timers, "promote " .. name)
    redis.call("ZREM", key.hooked, queue)
  end
  return 5
end

-- Does a bounded share. Returns whether there may be more.
function hooks.review()
  local steps = 0
  while steps < 250 do
    local queue = redis.call("ZRANGEBYSCORE", key.hooked, "-inf", NOW, "LIMIT", 0, 1)[1]
    if not queue then return false end
    steps = steps + review(queue)
  end
  return true
end
