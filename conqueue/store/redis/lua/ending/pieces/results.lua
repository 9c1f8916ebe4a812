-- Finds the result line of a task that succeeded as a record. settling.lua stored it in its bucket
-- or, if it is long or has a user's own id, in a blob or apart. layout.py describes them.

-- Returns the fields that a hash of its own would have, with `line` for the rest; and when it expires.
local function as_fields(line, expires, started, ended, queue, worker)
  return {
    "queue", queue, "status", "succeeded", "attempts", "1", "line", line,
    "started", started, "ended", ended, "worker", worker,
  }, tonumber(expires)
end

-- A line in a bucket may only point to a blob. Returns the whole line, or "" if that is gone.
function results.follow(line)
  local blob, start, ends = line:match("^\6(%x+) (%d+) (%d+)", ENTRY_BYTES + 1)
  return blob and redis.call("GETRANGE", key.blob .. blob, start, ends - 1) or line
end

local function find_in_bucket(entry)
  local bucket = #entry == ENTRY_BYTES and redis.call("GET", key.results .. entry:sub(2, BUCKET_BYTES))
  local at = bucket and bucket:find(entry, 1, true)
  if not at then return nil end
  local section, following = 1, 1
  while following and following < at do
    section, following = following, bucket:find("\2", following + 1, true)
  end
  if tonumber(bucket:match("^\2(%d+)", section)) <= now then return nil end
  local line = results.follow(bucket:sub(at, (bucket:find("\n", at, true)))):sub(ENTRY_BYTES + 1, -2)
  if line == "" then return nil end
  return as_fields(line, bucket:match("^\2(%d+) (%d+) (%d+) (%S+) (%S+)", section))
end

-- The line of a result that is stored apart, with null for the result, and without its newline.
-- `head` is the start of its key's value, as far as the longest ticket could reach.
local function without_its_result(id, head, at)
  local tail = head:sub(-1) == "\n" and head or redis.call("GETRANGE", key.result .. id, -MAX_RECORD_BYTES, -1)
  return head:match("^\4[^\4]*\4", at) .. "null" .. (tail:match("(\t[^\t\4]*)\n$") or "")
end

function results.find(id, without_result)
  local value = redis.call("GETRANGE", key.result .. id, 0, without_result and 4 * MAX_RECORD_BYTES or -1)
  if value == "" then return find_in_bucket(MARK .. id) end
  local ttl_ms, started, queue, worker, at = value:match("^(%d+) (%d+) (%S+) (%S+)\n[^\4]*()")
  local line = without_result and without_its_result(id, value, at) or value:sub(at, -2)
  local expires = redis.call("PEXPIRETIME", key.result .. id)
  return as_fields(line, expires, started, string.format("%d", expires - ttl_ms), queue, worker)
end

function results.task_exists(id)
  return redis.call("EXISTS", key.task .. id, key.result .. id) > 0
    or redis.call("HEXISTS", key.tasks, MARK .. id) == 1 or find_in_bucket(MARK .. id)
end

function results.existing(ids)
  local found = {}
  for _, id in ipairs(ids) do found[#found + 1] = results.task_exists(id) and id or nil end
  return found
end
