--use inputs, task, chores, slots, rules, tally, groups
-- The ways for a task to end. Inputs, for tasks that end without an attempt, in a queue that no
-- worker has recorded: queue_ttls, else result_ttl_ms.
local function own_error(kind, message)
  return cjson.encode({type = kind, message = message})
end

-- Keeps the first error and the last four.
local function record_error(task, error_json, worker)
  local count = redis.call("HINCRBY", task.hash, "errors", 1)
  local slot = count == 1 and 0 or 1 + count % 4
  local header = table.concat({count, number(task.attempts), now, worker or ""}, " ")
  redis.call("HSET", task.hash, "error" .. slot, header .. " " .. error_json)
end

local function tell_watchers(task)
  if not task.watchers then return end
  for watcher in task.watchers:gmatch("%S+") do
    redis.call("PUBLISH", channel.ended .. watcher, task.id)
  end
  unset(task, "watchers")
end

-- What a dependent is told about a parent that has ended.
local function ending_of(task)
  local cause = task.status == "failed" and redis.call("HGET", task.hash, "cause") or nil
  -- Along a chain, each message would otherwise quote all the ones before it.
  if cause and cause:find("^DependencyFailed") then cause = "DependencyFailed" end
  return {parent = task.id, status = task.status, cause = cause}
end

local function tell_dependents(task)
  if not task.holds or redis.call("EXISTS", key.dependents .. task.id) == 0 then return end
  -- The list is moved aside, since a retried task can gain new dependents meanwhile.
  local list = key.dependents .. task.id .. MARK .. new_ticket()
  redis.call("RENAME", key.dependents .. task.id, list)
  add_chore({kind = "tell", list = list, ending = ending_of(task)})
end

local function unique_field(queue, task_key, unique)
  return table.concat({queue, #(task_key or ""), task_key or "", unique}, " ")
end

local function free_unique(task)
  local field = task.unique and unique_field(task.queue, task.key, task.unique)
  if field and redis.call("HGET", key.unique, field) == task.id then
    redis.call("HDEL", key.unique, field)
  end
end

local function stop_expiry(task)
  if not task.expires then return end
  redis.call("ZREM", key.timers, "expire " .. task.id)
  unset(task, "expires")
end

-- Any further arguments are fields to save with the status.
local function close(task, status, ...)
  save(task, "status", status, "ended", NOW, ...)
  tally(task.queue, status, 1)
  stop_expiry(task)
  free_slot(task)
  free_unique(task)
  tell_watchers(task)
  tell_dependents(task)
end

-- An ended task is kept for its lifetime, and for as long as a dependent holds or expects it.
local function set_lifetime(task)
  if not task.keep_until then return end
  if number(task.holds) > 0 then return redis.call("PERSIST", task.hash) end
  local expected_until = number(task.expected) > 0 and number(task.expected_until) or 0
  local until_ms = math.max(task.keep_until, expected_until)
  if until_ms <= now then return redis.call("DEL", task.hash) end
  redis.call("PEXPIRE", task.hash, until_ms - now)
end

-- Ends a task in any status but "failed": its payload goes now, and the rest after `ttl_ms`.
local function finish(task, status, ttl_ms, ...)
  close(task, status, "keep_until", string.format("%d", now + ttl_ms), ...)
  if not task.keep_payload then redis.call("HDEL", task.hash, "data") end
  if task.parents then add_chore({kind = "let_go", parents = task.parents, offset = 0}) end
  set_lifetime(task)
end

local function finish_unrun(task, status)
  local own = task.options and cjson.decode(task.options).result_ttl
  local of_queue = rules_of(task.queue).result_ttl_ms or (args.queue_ttls or {})[task.queue]
  finish(task, status, own and math.ceil(own * 1000) or of_queue or args.result_ttl_ms)
end

local function fail(task, error_json, worker)
  record_error(task, error_json, worker)
  save(task, "cause", cause_of(error_json))
  close(task, "failed")
  join_group(task)
  redis.call("RPUSH", key.ready .. task.queue .. FAILED_SUFFIX, task.entry)
end
