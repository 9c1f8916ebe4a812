-- Reads and writes the state of a task that has a hash of its own. A task starts as a record, which
-- never changes, and gets such a hash when something happens to it: an error, a cancel, a dependent.
-- So whoever handles records never looks for those.
--
-- Reading a field costs time even when it is absent. So the rarer ones are read only for a task
-- that is marked "rare", which `tasks.save` sees to.
--use records
local COMMON = {"queue", "status", "kind", "added", "queued", "key", "slot", "options", "rare"}
local RARE = {
  "attempts", "failures", "crashes", "unhandled_since", "verdict", "cancelled",
  "suspicion", "company", "crowd", "cleared", -- as a suspect
  "ticket", "due", "front", "unique", "meta", "expires", "keep_until", "keep_payload", "priority",
  "debounced", "follows", "follow_up", -- as in follow_ups.lua
  "parents", "pending", "round", "allow_failure", -- as a dependent
  "holds", "expected", "expected_until", -- as a parent of those
  "durable", "waits", "parent", "member_of", "schedule",
}
local is_rare

local function read_fields(task, names)
  local found = redis.call("HMGET", task.hash, unpack(names))
  for i = 1, #names do
    if found[i] then task[names[i]] = found[i] end
  end
end

-- A client of format 1 that has stayed connected takes a record's notes for part of its payload when
-- it moves the record to a hash.
local function recover_notes(task)
  local stored = task.kind ~= "r" and redis.call("HGET", task.hash, "data")
  if not (stored and stored:find("\t", 1, true)) then return end
  local fields, data = records.read_as_task(records.make(task.added, task.kind, task.queue, stored, task.key), task.entry)
  tasks.unset(task, "slot")
  redis.call("HSET", task.hash, "data", data)
  for name, value in pairs(fields) do tasks.save(task, name, value) end
end

-- The task's state, without its payload; nil if it has no hash of its own.
function tasks.load(id)
  local task = {id = id, entry = MARK .. id, hash = key.task .. id}
  read_fields(task, COMMON)
  if task.rare then read_fields(task, RARE) end
  if task.rare and task.status == "queued" and not task.queued then recover_notes(task) end
  return task.queue and task
end

-- save(task, "status", "queued", ...) writes to Redis and to the loaded task.
function tasks.save(task, ...)
  if not is_rare then
    is_rare = {}
    for _, name in ipairs(RARE) do is_rare[name] = true end
  end
  local fields = {...}
  for i = 1, #fields, 2 do
    task[fields[i]] = fields[i + 1]
    if not task.rare and is_rare[fields[i]] then
      task.rare = true
      fields[#fields + 1], fields[#fields + 2] = "rare", "1"
    end
  end
  redis.call("HSET", task.hash, unpack(fields))
end

function tasks.unset(task, ...)
  redis.call("HDEL", task.hash, ...)
  for _, name in ipairs({...}) do task[name] = nil end
end

function tasks.increase(task, name, by)
  tasks.save(task, name, number(task[name]) + (by or 1))
  return task[name]
end

-- A number that no other in this shard has, as text that sorts in order of issue.
function tasks.new_ticket()
  return string.format("%012x", redis.call("HINCRBY", key.meta, "tickets", 1))
end

function tasks.create(id, added, kind, queue, data)
  local task = {id = id, entry = MARK .. id, hash = key.task .. id}
  tasks.save(task, "queue", queue, "status", "queued", "kind", kind, "added", added, "data", data)
  return task
end

-- Like load, but a record is first moved to a hash of its own.
function tasks.load_to_change(id)
  local task = tasks.load(id)
  local record = not task and redis.call("HGET", key.tasks, MARK .. id)
  if not record then return task end
  redis.call("HDEL", key.tasks, MARK .. id)
  local fields, data = records.read_as_task(record, MARK .. id)
  local list = {"data", data}
  for name, value in pairs(fields) do list[#list + 1], list[#list + 2] = name, value end
  task = {id = id, entry = MARK .. id, hash = key.task .. id}
  tasks.save(task, unpack(list))
  return task
end

-- Whether an entry in a queue's list, or in a key's lane, still stands for its task.
function tasks.waits_in(task, queue, task_key, priority)
  return task and task.status == "queued" and task.queue == queue and task.key == task_key
    and task.priority == priority and not task.company
end

tasks.ENDED = {succeeded = true, failed = true, cancelled = true, expired = true}

local adopted, stem = 0, nil

-- Gives a raw push an id. Returns its entry, and its record if it is small enough for one.
function tasks.adopt(queue, bytes)
  -- A listing that is sent again has the same inputs, and may meet other pushes.
  stem = stem or args.stem:sub(1, 2) .. redis.sha1hex(args.stem .. time[1] .. time[2]):sub(1, #args.stem - 2)
  local id = stem .. string.format("%03x", adopted)
  adopted = adopted + 1
  if #bytes > MAX_RECORD_BYTES then return tasks.create(id, now, "r", queue, bytes).entry end
  local record = records.make(now, "r", queue, bytes)
  redis.call("HSET", key.tasks, MARK .. id, record)
  return MARK .. id, record
end
