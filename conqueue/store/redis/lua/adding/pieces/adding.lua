-- Stores one task, for add.lua and for the scripts that fire schedules. It is a record, with its
-- options as notes, unless it is large or debounced, has parents of either kind, or could be mistaken
-- for another task.
--use lanes, levels, records, timers, wake
local is_early -- whether the store is still of format 1, whose workers cannot read notes

-- A generated id names its result's bucket. And while an entry of an earlier task of that id may be
-- left in a list, it would lead to the record: see removed.lua.
local function is_ambiguous(id)
  return (#id == ENTRY_BYTES - 1 and not id:find("[^0-9a-f]"))
    or redis.call("HEXISTS", key.removed, MARK .. id) == 1 or redis.call("HEXISTS", key.meta, "counts_removed") == 0
end

-- A client of format 1 that has stayed connected removes a record without freeing its unique string.
local function is_unfinished(id)
  if redis.call("HEXISTS", key.tasks, MARK .. id) == 1 then return true end
  local found = redis.call("HMGET", key.task .. id, "status", "ended", "cancelled")
  return found[1] and not found[2] and not found[3]
end

local function store_record(spec, id, data, notes, due)
  local queue, entry = spec.queue, MARK .. id
  if due > now then
    notes.due = string.format("%d", due)
    notes.ticket = string.format("%012x", redis.call("HINCRBY", key.meta, "tickets", 1))
  end
  if next(notes) then data = data .. "\t" .. cjson.encode(notes) end
  if #data > MAX_RECORD_BYTES or #(spec.key or "") > 1024 then return false end

  if notes.due then
    redis.call("ZADD", key.scheduled .. queue, notes.due, notes.ticket .. entry)
    timers.set("promote " .. queue, due)
  elseif spec.key then
    lanes.join({queue = queue, key = spec.key, priority = spec.priority, front = notes.front}, entry, notes.front)
  elseif levels.push(queue, spec.priority, entry, notes.front) then
    wake.for_tasks(queue, 1)
  else
    return false
  end
  return redis.call("HSET", key.tasks, entry, records.make(spec.added or NOW, spec.kind, queue, data, spec.key))
end

local function save_notes(task, spec, notes)
  notes.key, notes.due, notes.ticket = spec.key, nil, nil
  notes.parent, notes.lineage = spec.parent, spec.lineage
  for name, value in pairs(notes) do use("tasks").save(task, name, value) end
end

local function store_hash(task, spec, notes, due, parents)
  save_notes(task, spec, notes)
  if task.follows and not spec.parent_count then return use("follow_ups").wait(task, due) end
  if not spec.parent_count then return use("enqueue").at(task, due) end

  local own_parents = key.parents .. task.id .. MARK .. use("tasks").new_ticket()
  use("tasks").save(task, "parents", own_parents, "parent_count", spec.parent_count)
  if due > now then use("tasks").save(task, "due", due) end
  if spec.allow_failure then use("tasks").save(task, "allow_failure", 1) end
  redis.call("SET", own_parents, parents)
  use("dependencies").wait_for_parents(task, true)
end

-- It also sets the timer for the task's expiry.
local function notes_for(spec, id)
  local expires = spec.expires_at_ms or spec.expires_in_ms and now + spec.expires_in_ms
  if expires then
    redis.call("HSET", key.queue .. spec.queue, "expiring", 1)
    timers[is_early and "set" or "set_deadline"]("expire " .. id, expires)
  end
  return {
    schedule = spec.schedule,
    options = spec.options, meta = spec.meta, unique = spec.unique, expires = expires and string.format("%d", expires),
    front = spec.at_front and "1", keep_payload = spec.keep_payload and "1", member_of = spec.member_of, priority = spec.priority,
  }
end

-- A running task may pass its string on to its successor, as may the items of a batch handler's call.
local function passes_on(spec, holder)
  local claim = (holder == spec.added_by or spec.added_in) and use("holders").of(MARK .. holder)
  return claim and (holder == spec.added_by or spec.added_in:find("/" .. claim.name .. "/", 1, true))
end

local function store_debounced(spec, id, data, parents, due, holder)
  local task, its_due, stays = use("debounce").task_for(spec, id, data, due, holder)
  local field = records.unique_field(spec.queue, spec.key, spec.unique)
  redis.call("HSET", key.unique, field, task.id)
  redis.call("HDEL", key.last_edits, field)
  local store = stays and save_notes or store_hash
  store(task, spec, notes_for(spec, task.id), its_due, parents)
  return task.id, task.id == id
end

-- `spec` has its queue and kind, and the fields that lib/options.py gives; from an outbox, also `added`.
-- Returns the id and true; or, for a task that was there already, that one's id.
function adding.store(spec, id, data, parents)
  if spec.own_id and use("results").task_exists(id) then return id end
  local due = spec.at_ms or now + (spec.delay_ms or 0)
  if is_early == nil then is_early = records.are_format_1() end
  if spec.unique then
    local field = records.unique_field(spec.queue, spec.key, spec.unique)
    local holder = redis.call("HGET", key.unique, field)
    holder = holder and is_unfinished(holder) and holder
    if spec.debounce_ms then return store_debounced(spec, id, data, parents, due, holder) end
    if holder and not passes_on(spec, holder) then return holder end
    redis.call("HSET", key.unique, field, id)
  end

  local notes = notes_for(spec, id)
  local needs_hash = is_early or spec.parent_count or spec.parent or #data > MAX_RECORD_BYTES
    or (spec.own_id and is_ambiguous(id))
  if needs_hash or not store_record(spec, id, data, notes, due) then
    store_hash(use("tasks").create(id, spec.added or now, spec.kind, spec.queue, data), spec, notes, due, parents)
  end
  return id, true
end

function adding.store_scheduled(name, spec, id)
  local schedule = key.schedule .. name
  spec.schedule = name -- see last_runs.lua
  redis.call("SADD", key.queues, spec.queue)
  adding.store(spec, id, redis.call("HGET", schedule, "data"))
  redis.call("HSET", schedule, "last_at", NOW, "last_id", id)
  return id
end
