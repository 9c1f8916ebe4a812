-- A queue's unkeyed tasks wait in a list for each priority, a *level*. That of priority 0 is the
-- queue's own list. A sorted set names the others that are not empty, the most urgent first.
-- A priority is its text, as a task has it, and nil for 0.
--use lists
function levels.list(queue, priority)
  return priority and key.level .. queue .. " " .. priority or key.ready .. queue
end

-- Returns nil if the key is no list.
function levels.push(queue, priority, entry, at_front)
  local length = lists.call(at_front and "LPUSH" or "RPUSH", levels.list(queue, priority), entry)
  if priority and length == 1 then redis.call("ZADD", key.levels .. queue, -priority, priority) end
  return length
end

-- Whoever takes entries out of a level calls this.
function levels.drop_if_empty(queue, priority)
  if priority and redis.call("EXISTS", levels.list(queue, priority)) == 0 then
    redis.call("ZREM", key.levels .. queue, priority)
  end
end
