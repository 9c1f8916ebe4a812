-- Finds a plain task's result in its bucket, which settling.lua writes.
function results.find(id)
  local entry = MARK .. id
  local bucket = #entry == ENTRY_BYTES and redis.call("GET", key.results .. entry:sub(2, BUCKET_BYTES))
  local at = bucket and bucket:find(entry, 1, true)
  if not at then return nil end

  local section, following = 1, 1
  while following and following < at do
    section, following = following, bucket:find("\2", following + 1, true)
  end
  local expires, started, ended, queue, worker = bucket:match("^\2(%d+) (%d+) (%d+) (%S+) (%S+)", section)
  if tonumber(expires) <= now then return nil end
  local line = bucket:sub(at + ENTRY_BYTES, bucket:find("\n", at, true) - 1)
  local result, task_key = line:match("^([^\3]*)\3?(.*)$", 14)
  local fields = {
    "queue", queue, "status", "succeeded", "attempts", "1", "added", line:sub(1, 13),
    "started", started, "ended", ended, "worker", worker, "result", result,
  }
  if task_key ~= "" then fields[#fields + 1], fields[#fields + 2] = "key", cjson.decode(task_key) end
  return fields, tonumber(expires)
end

function results.task_exists(id)
  return redis.call("EXISTS", key.task .. id) == 1
    or redis.call("HEXISTS", key.tasks, MARK .. id) == 1 or results.find(id)
end
