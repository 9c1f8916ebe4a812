--use task
-- The ways for a task to end.
local function own_error(kind, message)
  return cjson.encode({type = kind, message = message})
end

-- Keeps the first error and the last four.
local function record_error(task, error_json, worker)
  local count = increase(task, "errors")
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

local function close(task, status)
  save(task, "status", status, "ended", now)
  tell_watchers(task)
end

-- Ends a task in any status but "failed": its payload goes now, and the rest after `ttl_ms`.
local function finish(task, status, ttl_ms)
  close(task, status)
  redis.call("HDEL", task.hash, "data")
  redis.call("PEXPIRE", task.hash, ttl_ms)
end

local function fail(task, error_json, worker)
  record_error(task, error_json, worker)
  close(task, "failed")
  redis.call("RPUSH", key.ready .. task.queue .. FAILED_SUFFIX, task.entry)
end
