--use inputs, task, enqueue, finish, claims
-- One queue's tasks, gathered for a child.
-- Inputs: lease; serial, whether the child runs one task at a time; idle, whether it runs none.
local BATCH_BYTES, LARGE_BYTES = 256 * 1024, 64 * 1024
local MAX_STEPS = 250 -- for entries that are not plain, which each cost several commands

local function push(batch, entry, record)
  local index = #batch.entries + 1
  batch.entries[index], batch.records[index] = entry, record
  batch.room = batch.room - 1
end

-- A suspect runs alone in its child, so that a crash can be charged to it. That would make a
-- concurrent child serial after every lost machine, so there it takes a second death.
local function is_suspect(task)
  return task.crashes or number(task.suspicion) >= (args.serial and 1 or 2)
end

-- Whether the task can join the batch. If not, the batch is closed and the task stays first.
local function fits(batch, task)
  task.size = redis.call("HSTRLEN", task.hash, "data")
  batch.needs_idle = is_suspect(task) and not args.idle
  local solitary = is_suspect(task) or task.size > LARGE_BYTES
  if not batch.needs_idle and not (solitary and #batch.entries > 0) then return true end
  batch.room = 0
  return false
end

-- When a whole worker dies, all its running tasks are charged. Keeping repeat crashers apart
-- means that a bystander is never charged as often as the task at fault.
local function worker_runs_a_repeat_crasher()
  for _, claim in ipairs(find_claims(worker_of(args.lease) .. ".")) do
    if claim.flags:find("x") then return true end
  end
end

-- Takes a task that has left its list. Returns whether it joined the batch.
local function admit(batch, task)
  if task.key then save(task, "status", "running", "slot", "1") else save(task, "status", "running") end
  if task.expires and tonumber(task.expires) <= now then
    finish_unrun(task, "expired")
    return false
  end
  if number(task.crashes) >= 2 then
    if worker_runs_a_repeat_crasher() then
      schedule(task, now + 250)
      redis.call("HSET", key.meta, "held_until", now + 250) -- a burst must wait for it
      return false
    end
    batch.crasher = true
  end

  local data = redis.call("HGET", task.hash, "data")
  batch.details[#batch.details + 1] = cjson.encode({
    index = #batch.entries, attempt = number(task.attempts) + 1, failures = number(task.failures),
    options = task.options, key = task.key, meta = task.meta, alone = is_suspect(task) and true,
    unhandled_since = task.unhandled_since, verdict = task.verdict,
  })
  push(batch, task.entry, make_record(task.added, task.kind, task.queue, data))
  batch.bytes = batch.bytes + task.size
  batch.alone = is_suspect(task)
  if batch.alone or task.size > LARGE_BYTES or batch.bytes > BATCH_BYTES then batch.room = 0 end
  return true
end
