-- Sorts errors into groups by the *fingerprint* in their JSON, which lib/causes.py describes. A failed
-- task's hash has that as "group", the error's "place", and its "cause": "Type: message".
local function cause_of(problem)
  return problem.type .. ": " .. problem.message
end

function causes.of(error_json)
  return cause_of(cjson.decode(error_json))
end

function causes.fingerprint(text)
  return redis.sha1hex(text):sub(1, 16)
end

-- The errors that a script makes have none, and go by their type.
local function read(error_json)
  local problem = cjson.decode(error_json)
  return problem.fingerprint or causes.fingerprint(problem.type), problem
end

-- Retries can go on for hours before a task fails, so the last hour's errors are kept as well.
causes.RETRIED_MS = 3600000
local MAX_RETRIED = 50

function causes.note_retry(task, error_json)
  local retried, fingerprint, problem = key.retried .. task.queue, read(error_json)
  local stored = redis.call("HGET", retried, fingerprint)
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
  seen.cause, seen.place = cause_of(problem), problem.place
  redis.call("HSET", retried, fingerprint, cjson.encode(seen))
  redis.call("PEXPIRE", retried, causes.RETRIED_MS)
end

function causes.members(queue, fingerprint)
  return key.failure .. queue .. " " .. fingerprint
end

function causes.join(task, error_json, at)
  local fingerprint, problem = read(error_json)
  redis.call("HSET", task.hash, "group", fingerprint, "place", problem.place or "")
  redis.call("ZADD", causes.members(task.queue, fingerprint), at or NOW, task.entry)
  redis.call("ZADD", key.failures .. task.queue, "GT", at or NOW, fingerprint)
end

function causes.leave(task)
  local fingerprint = redis.call("HGET", task.hash, "group")
  if not fingerprint then return end
  redis.call("HDEL", task.hash, "group", "place")
  redis.call("ZREM", causes.members(task.queue, fingerprint), task.entry)
  if redis.call("EXISTS", causes.members(task.queue, fingerprint)) == 0 then
    redis.call("ZREM", key.failures .. task.queue, fingerprint)
  end
end
