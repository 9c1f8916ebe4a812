-- A batch is one queue's tasks, gathered for a child. The take_ pieces add to it through these.
-- A child gets every task as a record with no key before its payload: see layout.py.
--use records
local BATCH_BYTES, LARGE_BYTES = 256 * 1024, 64 * 1024
local CALL_BYTES = 8 * 1024 * 1024 -- a batch handler's call should be full, though that takes longer

-- Entries that each cost several commands count as steps.
function batches.steps_left(batch)
  return (batch.is_call and 1250 or 250) - batch.steps
end

function batches.push(batch, entry, record)
  if not batch.entries then batch.entries, batch.records = {}, {} end
  local index = #batch.entries + 1
  batch.entries[index], batch.records[index] = entry, record
  batch.room = batch.room - 1
end

local function is_dropped(batch, task)
  return batch.rules.dropping and task.member_of
    and redis.call("HEXISTS", key.queue .. batch.queue, "drops " .. task.member_of) == 1
end

-- If not, its task has a hash of its own by now, and `fits` or `admit` will see to its end.
function batches.stays_a_record(batch, entry, record)
  if not batch.rules.inspects then return true end
  local notes = records.read(record)
  local may_start = not notes.expires or (tonumber(notes.expires) > now and not args.parked)
  if may_start and not is_dropped(batch, notes) then return true end
  use("tasks").load_to_change(entry:sub(2))
end

-- Whether the task can join the batch. If not, the batch is closed and the task stays first.
function batches.fits(batch, task)
  task.size = redis.call("HSTRLEN", task.hash, "data")
  -- A parked child may be dead. A task that it held would count as started, and no longer expire.
  local must_wait = args.parked and task.expires
  if not must_wait and (task.size <= LARGE_BYTES or batch.is_call or not batch.entries) then return true end
  batch.room = 0
  return false
end

-- Takes a task with a hash of its own, which has left its list. Returns whether it joined the batch.
function batches.admit(batch, task)
  use("tasks").save(task, "status", "running", unpack(task.key and {"slot", "1"} or {}))
  local ending = is_dropped(batch, task) and "cancelled" or task.expires and tonumber(task.expires) <= now and "expired"
  if ending then
    use("finish").unrun(task, ending)
    return false
  end

  if task.unhandled_since then use("unhandled").leave(task) end
  local details = cjson.encode({
    attempt = number(task.attempts) + 1, failures = number(task.failures),
    options = task.options, key = task.key, meta = task.meta, company = tonumber(task.company or ""),
    unhandled_since = task.unhandled_since, verdict = task.verdict, crashes = tonumber(task.crashes or ""),
    member_of = task.member_of, lineage = task.parent and redis.call("HGET", task.hash, "lineage") or nil,
    cursor = task.durable and redis.call("HGET", key.steps .. task.id, "#cursor") or nil,
  })
  local data = redis.call("HGET", task.hash, "data")
  batches.push(batch, task.entry, task.added .. task.kind:upper() .. task.queue .. " " .. data .. "\t" .. details)
  batch.bytes = (batch.bytes or 0) + task.size + #details
  local is_large = not batch.is_call and (task.size > LARGE_BYTES or batch.bytes > BATCH_BYTES)
  if is_large or batch.bytes > CALL_BYTES then batch.room = 0 end
  return true
end
