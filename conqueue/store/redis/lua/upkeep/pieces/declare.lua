-- Records what scripts need to know of a worker's code and settings, for upkeep.lua.
-- Inputs: worker, and declare:
--   age_ms, how long ago it started; queues, all that it serves; limits, JSON by queue;
--   ttl_ms, and where they differ queue_ttls and handler_ttls; function_ttls, false for none;
--   rosters, as roster.py has them; hooked, if it has a task_ended hook; announce; http.
--use hooks, queues, ready, rosters, wake
local declared = args.declare
declare.limit_changes = {}

local function set_limits(queue, old, new)
  if (old or "{}") == new then return end
  table.insert(declare.limit_changes, {queue, old or "{}", new})
  redis.call("HSET", key.queue .. queue, "limits", new, "closed_until", 0)
  -- Keys that wait for the old rate get their turn now, and are judged by the new one.
  local turns, throttled = key.turns .. queue, key.throttled .. queue
  redis.call("ZUNIONSTORE", turns, 2, turns, throttled, "WEIGHTS", 1, 0)
  redis.call("DEL", throttled)
  queues.known[queue] = nil
  if ready.count(queue, "all") > 0 then wake.for_tasks(queue, 1) end
end

-- Of the living workers that set limits for a queue, the latest to start has the say. If there is
-- none, a worker that started later than the limits' last owner removes them.
local function choose_limits(queue)
  local hash, started = key.queue .. queue, string.format("%d", now - declared.age_ms)
  local own = declared.limits[queue]
  if own then
    redis.call("HSET", hash, "by " .. args.worker, started .. " " .. own)
  else
    redis.call("HDEL", hash, "by " .. args.worker)
  end

  local fields, stored, latest, chosen = {}, redis.call("HGETALL", hash), -1, nil
  for i = 1, #stored, 2 do
    local owner = stored[i]:match("^by (.*)")
    fields[stored[i]] = stored[i + 1]
    if owner and not redis.call("ZSCORE", key.leases, owner) then
      redis.call("HDEL", hash, stored[i])
    elseif owner then
      local since, limits = stored[i + 1]:match("^(%d+) (.*)$")
      if tonumber(since) > latest then latest, chosen = tonumber(since), limits end
    end
  end
  if chosen then
    redis.call("SADD", key.limited, queue)
    redis.call("HSET", hash, "recorded", string.format("%d", latest))
    set_limits(queue, fields.limits, chosen)
  elseif tonumber(started) >= tonumber(fields.recorded or 0) then
    redis.call("SREM", key.limited, queue)
    set_limits(queue, fields.limits, "{}")
  elseif fields.limits then
    redis.call("SADD", key.limited, queue)
  end
end

local function join_roster(roster)
  redis.call("ZADD", key.roster .. roster.name, "+inf", "")
  redis.call("PEXPIRE", key.roster .. roster.name, rosters.LIFETIME_MS)
  local is_live = {[roster.name] = false} -- its own entry is written anew
  local ranks = roster.ranks or {}
  for i, queue in ipairs(roster.queues) do
    local rank, weight = ranks[i] or i, roster.weights and (roster.weights[queue] or 1)
    local shares = ranks[i - 1] == rank or ranks[i + 1] == rank
    local kept = {string.format("%s %d %s,", roster.name, weight and 0 or rank, weight or shares and "turns" or 1)}
    for entry, name in (redis.call("HGET", key.queue .. queue, "rosters") or ""):gmatch("((%S+) %S+ %S+,)") do
      if is_live[name] == nil then is_live[name] = redis.call("EXISTS", key.roster .. name) == 1 end
      if is_live[name] then kept[#kept + 1] = entry end
    end
    redis.call("HSET", key.queue .. queue, "rosters", table.concat(kept, " "))
  end
end

local function record_queue(queue)
  local ttl_ms = declared.queue_ttls[queue] or declared.ttl_ms
  redis.call("SADD", key.queues, queue)
  redis.call(
    "HSET", key.queue .. queue,
    "ttl_ms", ttl_ms, "handler_ttl_ms", declared.handler_ttls[queue] or ttl_ms
  )
  if declared.announce then redis.call("HSET", key.queue .. queue, "announce", 1) end
end

-- A worker declares again whenever another has left, and then only limits and hooks can change.
function declare.record(is_new)
  local limited = {}
  for _, queue in ipairs(redis.call("SMEMBERS", key.limited)) do limited[queue] = true end
  local hooked = {}
  for _, queue in ipairs(declared.hooked and {} or redis.call("ZRANGE", key.hooked, 0, -1)) do hooked[queue] = true end
  for _, queue in ipairs(declared.queues) do
    if is_new then record_queue(queue) end
    if hooked[queue] or (is_new and declared.hooked) then
      hooks.choose(queue, declared.hooked, now - declared.age_ms)
    end
    if (is_new or limited[queue]) and not declared.limits[queue] then choose_limits(queue) end
  end
  for queue in pairs(declared.limits) do choose_limits(queue) end
  if not is_new then return end

  for name, ttl_ms in pairs(declared.function_ttls) do
    if ttl_ms then redis.call("HSET", key.functions, name, ttl_ms) else redis.call("HDEL", key.functions, name) end
  end
  for _, roster in ipairs(declared.rosters or {}) do join_roster(roster) end
  if declared.http then redis.call("HSET", key.meta, "http", 1) end
end
