-- Sorts failed tasks by *cause*: their error, less the parts that differ from task to task. That
-- pattern's hash is its *fingerprint*, which a task's hash has as "group".
function causes.pattern_of(cause)
  local kind, message = cause:sub(1, 300):match("^([^:]*):? ?([^\n]*)")
  local about_http = message:find("^[45]%d%d ") or message:find("status") or message:find("HTTP")
  message = message:gsub("%a+://[^%s'\"]+", "…")
  if not message:find("^'[^']*'$") then -- as a KeyError's is
    message = message:gsub("%f[%w']'[^']*'", "'…'"):gsub('"[^"]*"', '"…"')
  end
  message = message:gsub("[%w_-]+", function(word)
    if word:find("%d") and not (about_http and word:find("^[45]%d%d$")) then return "…" end
  end)
  return message == "" and kind or kind .. ": " .. message
end

function causes.of(error_json)
  local problem = cjson.decode(error_json)
  return problem.type .. ": " .. problem.message
end

function causes.fingerprint(pattern)
  return redis.sha1hex(pattern):sub(1, 16)
end

-- Retries can go on for hours before a task fails, so the last hour's errors are kept as well.
causes.RETRIED_MS = 3600000
local MAX_RETRIED = 50

function causes.note_retry(task, error_json)
  local retried, pattern = key.retried .. task.queue, causes.pattern_of(causes.of(error_json))
  local stored = redis.call("HGET", retried, pattern)
  local seen = stored and cjson.decode(stored)
  if not seen or seen.last < now - causes.RETRIED_MS then seen = {count = 0, first = now} end
  if not stored and redis.call("HLEN", retried) >= MAX_RETRIED then
    local all, stalest, its_last = redis.call("HGETALL", retried), nil, math.huge
    for i = 1, #all, 2 do
      local last = cjson.decode(all[i + 1]).last
      if last < its_last then stalest, its_last = all[i], last end
    end
    redis.call("HDEL", retried, stalest)
  end
  seen.count, seen.last, seen.id = seen.count + 1, now, task.id
  redis.call("HSET", retried, pattern, cjson.encode(seen))
  redis.call("PEXPIRE", retried, causes.RETRIED_MS)
end

function causes.members(queue, fingerprint)
  return key.failure .. queue .. " " .. fingerprint
end

function causes.join(task, at)
  local fingerprint = causes.fingerprint(causes.pattern_of(task.cause))
  redis.call("HSET", task.hash, "group", fingerprint)
  redis.call("ZADD", causes.members(task.queue, fingerprint), at or NOW, task.entry)
  redis.call("ZADD", key.failures .. task.queue, at or NOW, fingerprint)
end

function causes.leave(task)
  local fingerprint = redis.call("HGET", task.hash, "group")
  if not fingerprint then return end
  redis.call("HDEL", task.hash, "group")
  redis.call("ZREM", causes.members(task.queue, fingerprint), task.entry)
  if redis.call("EXISTS", causes.members(task.queue, fingerprint)) == 0 then
    redis.call("ZREM", key.failures .. task.queue, fingerprint)
  end
end
