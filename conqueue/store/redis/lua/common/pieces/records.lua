-- The bytes of entries and records, as layout.py describes them.
function records.make(added, kind, queue, data, task_key)
  if task_key then kind, data = kind:upper(), #task_key .. " " .. task_key .. data end
  return added .. kind .. queue .. " " .. data
end

-- Returns the record's notes, with `added`, `kind`, `queue` and any `key`; and then its payload.
function records.read(record)
  local start, kind, task_key = record:find(" ", 15, true) + 1, record:sub(14, 14), nil
  local queue = record:sub(15, start - 2)
  if kind ~= kind:lower() then
    local length, at = record:match("^(%d+) ()", start)
    kind, task_key, start = kind:lower(), record:sub(at, at + length - 1), at + length
  end
  local tab = kind ~= "r" and record:find("\t", start, true)
  local fields = tab and cjson.decode(record:sub(tab + 1)) or {}
  fields.added, fields.kind, fields.queue, fields.key = record:sub(1, 13), kind, queue, task_key
  return fields, record:sub(start, tab and tab - 1 or -1)
end

-- As `read`, with the fields that a hash of its own would have.
function records.read_as_task(record, entry)
  local task, data = records.read(record)
  task.status = "scheduled"
  if not (task.ticket and redis.call("ZSCORE", key.scheduled .. task.queue, task.ticket .. entry)) then
    task.status, task.queued, task.due, task.ticket = "queued", task.due, nil, nil
    -- A task that has left its lane is claimed.
    task.slot = task.key and not redis.call("ZSCORE", key.keyed .. task.queue, entry) and "1" or nil
  end
  return task, data
end

function records.is_entry(item)
  return #item <= 1025 and item:find("^\1[^%z\1-\31]+$") ~= nil
end

function records.unique_field(queue, task_key, unique)
  return string.format("%s %d ", queue, #(task_key or "")) .. (task_key or "") .. " " .. unique
end

function records.are_format_1() return redis.call("HGET", key.meta, "format") == "1" end -- see upgrade.lua

function records.refusal(feature)
  return {err = "REFUSED " .. feature .. " need a newer format; start a worker of this release, and stop the older ones"}
end
