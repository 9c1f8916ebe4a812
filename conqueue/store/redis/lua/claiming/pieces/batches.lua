-- A batch is one queue's tasks, gathered for a child. The take_ pieces add to it through these.
--use finish, layout, tasks
local BATCH_BYTES, LARGE_BYTES = 256 * 1024, 64 * 1024
batches.MAX_STEPS = 250 -- for entries that are not plain, which each cost several commands

function batches.push(batch, entry, record)
  local index = #batch.entries + 1
  batch.entries[index], batch.records[index] = entry, record
  batch.room = batch.room - 1
end

-- Whether the task can join the batch. If not, the batch is closed and the task stays first.
function batches.fits(batch, task)
  task.size = redis.call("HSTRLEN", task.hash, "data")
  -- A parked child may be dead. A task that it held would count as started, and no longer expire.
  local must_wait = args.parked and task.expires
  if not must_wait and (task.size <= LARGE_BYTES or #batch.entries == 0) then return true end
  batch.room = 0
  return false
end

-- Takes a task that has left its list. Returns whether it joined the batch.
function batches.admit(batch, task)
  if task.key then tasks.save(task, "status", "running", "slot", "1") else tasks.save(task, "status", "running") end
  if task.expires and tonumber(task.expires) <= now then
    finish.unrun(task, "expired")
    return false
  end

  local data = redis.call("HGET", task.hash, "data")
  batch.details[#batch.details + 1] = cjson.encode({
    index = #batch.entries, attempt = number(task.attempts) + 1, failures = number(task.failures),
    options = task.options, key = task.key, meta = task.meta, company = tonumber(task.company or ""),
    unhandled_since = task.unhandled_since, verdict = task.verdict, crashes = tonumber(task.crashes or ""),
  })
  batches.push(batch, task.entry, layout.make_record(task.added, task.kind, task.queue, data))
  batch.bytes = batch.bytes + task.size
  if task.size > LARGE_BYTES or batch.bytes > BATCH_BYTES then batch.room = 0 end
  return true
end
