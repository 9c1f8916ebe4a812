-- A task that a schedule added has that one's name as "schedule", and is in its shard. The schedule
-- remembers how the latest of them ended, since the task itself may soon be gone.
local MAX_ERROR_BYTES = 500 -- as in transactional/last_runs.py

function last_runs.note(name, status, cause)
  local schedule = key.schedule .. name
  if redis.call("EXISTS", schedule) == 0 then return end
  local problem = status == "failed" and cause:sub(1, MAX_ERROR_BYTES) or ""
  redis.call("HSET", schedule, "last_run", status .. " " .. NOW .. " " .. problem)
end
