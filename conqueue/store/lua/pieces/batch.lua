--use inputs, task, adopt, enqueue, finish, claims
-- Gathers one queue's tasks into a batch.
local BATCH_BYTES, LARGE_BYTES = 256 * 1024, 64 * 1024
local MAX_STEPS = 250 -- for entries that are not plain, which each cost several commands

local function new_batch(queue, room)
  return {queue = queue, room = room, bytes = 0, steps = 0, entries = {}, records = {}, details = {}}
end

local function push(batch, entry, record)
  local index = #batch.entries + 1
  batch.entries[index], batch.records[index] = entry, record
  batch.room = batch.room - 1
end

-- When a whole worker dies, all its running tasks are charged. Keeping repeat crashers apart
-- means that a bystander is never charged as often as the task at fault.
local function worker_runs_a_repeat_crasher()
  for _, claim in ipairs(find_claims(worker_of(args.lease) .. ".")) do
    if claim.flags:find("x") then return true end
  end
end

-- Returns false if the task must stay at the head of its list for a later batch.
local function admit(batch, task)
  if task.expires and tonumber(task.expires) <= now then
    finish_unrun(task, "expired")
    return true
  end
  local size = redis.call("HSTRLEN", task.hash, "data")
  local suspect = task.crashes or task.suspicion
  if (suspect or size > LARGE_BYTES) and #batch.entries > 0 then return false end
  if number(task.crashes) >= 2 then
    if worker_runs_a_repeat_crasher() then
      schedule(task, now + 250)
      redis.call("HSET", key.meta, "held_until", now + 250) -- a burst must wait for it
      return true
    end
    batch.crasher = true
  end

  save(task, "status", "running")
  local data = redis.call("HGET", task.hash, "data")
  batch.details[#batch.details + 1] = cjson.encode({
    index = #batch.entries, attempt = number(task.attempts) + 1, failures = number(task.failures),
    options = task.options, key = task.key, meta = task.meta,
    unhandled_since = task.unhandled_since, verdict = task.verdict,
  })
  push(batch, task.entry, make_record(task.added, task.kind, task.queue, data))
  batch.bytes = batch.bytes + size
  batch.alone = suspect and true or false
  if suspect or size > LARGE_BYTES or batch.bytes > BATCH_BYTES then batch.room = 0 end
  return true
end

local function take_ready(batch)
  local ready = key.ready .. batch.queue
  local items = redis.call("LPOP", ready, batch.room)
  if not items then return end
  batch.looked = true
  local records = redis.call("HMGET", key.tasks, unpack(items))

  local all_plain = #batch.entries == 0
  for i = 1, #items do all_plain = all_plain and records[i] end
  if all_plain then
    batch.entries, batch.records, batch.room = items, records, batch.room - #items
    return
  end

  for i = 1, #items do
    local record, taken = records[i], batch.room > 0 and batch.steps < MAX_STEPS
    if not record then batch.steps = batch.steps + 1 end
    if taken and not record and not is_entry(items[i]) then
      items[i], record = adopt(batch.queue, items[i])
    end
    if taken and record then
      push(batch, items[i], record)
    elseif taken then
      -- An entry whose task has moved on, such as a cancelled one, is dropped here.
      local task = load(items[i]:sub(2))
      if task and task.status == "queued" and task.queue == batch.queue then
        taken = admit(batch, task)
      end
    end
    if not taken then
      local rest = {}
      for j = #items, i, -1 do rest[#rest + 1] = items[j] end
      redis.call("LPUSH", ready, unpack(rest))
      batch.room = 0
      return
    end
  end
end
