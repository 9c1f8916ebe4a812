--use clock
-- Failed tasks are grouped by their error, less the parts that differ from task to task.
local function pattern_of(cause)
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

local function members_of(queue, group)
  return key.failure .. queue .. " " .. group
end

local function join_group(task)
  local group = redis.sha1hex(pattern_of(task.cause)):sub(1, 16)
  redis.call("HSET", task.hash, "group", group)
  redis.call("ZADD", members_of(task.queue, group), NOW, task.entry)
  redis.call("ZADD", key.failures .. task.queue, NOW, group)
end

local function leave_group(task)
  local group = redis.call("HGET", task.hash, "group")
  if not group then return end
  redis.call("HDEL", task.hash, "group")
  redis.call("ZREM", members_of(task.queue, group), task.entry)
  if redis.call("EXISTS", members_of(task.queue, group)) == 0 then
    redis.call("ZREM", key.failures .. task.queue, group)
  end
end
