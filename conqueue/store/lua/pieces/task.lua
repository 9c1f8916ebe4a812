--use layout, clock
-- A plain task is one record in a shared hash. A task with any state beyond that has a hash of
-- its own, so the plain path never looks for options, errors, watchers or dependents.
local STATE = {
  "queue", "status", "kind", "added", "attempts", "failures", "crashes", "suspicion", "options",
  "ticket", "due", "front", "watchers", "key", "unique", "meta", "expires", "cancelled",
  "unhandled_since", "verdict", "keep_until",
  "parents", "pending", "round", "allow_failure", -- as a dependent
  "holds", "expected", "expected_until", -- as a parent
}

-- The task's state, without its payload; nil if it has no hash of its own.
local function load(id)
  local hash = key.task .. id
  local found = redis.call("HMGET", hash, unpack(STATE))
  if not found[1] then return nil end
  local task = {id = id, entry = MARK .. id, hash = hash}
  for i, name in ipairs(STATE) do task[name] = found[i] or nil end
  return task
end

-- save(task, "status", "queued", ...) writes to Redis and to the loaded task.
local function save(task, ...)
  redis.call("HSET", task.hash, ...)
  local fields = {...}
  for i = 1, #fields, 2 do task[fields[i]] = fields[i + 1] end
end

local function unset(task, ...)
  redis.call("HDEL", task.hash, ...)
  for _, name in ipairs({...}) do task[name] = nil end
end

local function increase(task, name, by)
  task[name] = redis.call("HINCRBY", task.hash, name, by or 1)
  return task[name]
end

local function number(field)
  return tonumber(field or 0)
end

-- A number that no other in this shard has, as text that sorts in order of issue.
local function new_ticket()
  return string.format("%012x", redis.call("HINCRBY", key.meta, "tickets", 1))
end

local function create(id, added, kind, queue, data)
  local task = {id = id, entry = MARK .. id, hash = key.task .. id}
  save(task, "queue", queue, "status", "queued", "kind", kind, "added", added, "data", data)
  return task
end

-- Like load, but a plain task is first moved to a hash of its own.
local function load_to_change(id)
  local record = redis.call("HGET", key.tasks, MARK .. id)
  if not record then return load(id) end
  redis.call("HDEL", key.tasks, MARK .. id)
  return create(id, read_record(record))
end

local ENDED = {succeeded = true, failed = true, cancelled = true, expired = true}
