-- Lists a queue's tasks that wait because no worker could run them, by when they first met that.
-- A task leaves when it is claimed, since that worker may well run it, when a debounced add replaces
-- its payload, and when it ends.
local MAX_TIDIED = 100

-- A client of format 1 leaves a task in the set when it cancels or purges it.
local function has_left(id)
  local status = redis.call("HGET", key.task .. id, "status")
  return status ~= "scheduled" and status ~= "queued"
end

function unhandled.join(task)
  local set = key.unhandled .. task.queue
  for _ = 1, MAX_TIDIED do
    local first = redis.call("ZRANGE", set, 0, 0)[1]
    if not (first and has_left(first)) then break end
    redis.call("ZREM", set, first)
  end
  redis.call("ZADD", set, task.unhandled_since, task.id)
end

function unhandled.leave(task)
  redis.call("ZREM", key.unhandled .. task.queue, task.id)
end
