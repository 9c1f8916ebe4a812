-- How many tasks a queue has queued, and for how long, over all its priorities.
--use levels, lists, records, removed

-- With false for priority 0.
local function priorities_of(queue)
  local priorities = redis.call("ZRANGE", key.levels .. queue, 0, -1)
  priorities[#priorities + 1] = false
  return priorities
end

local function count_level(queue, priority)
  local listed = lists.call("LLEN", levels.list(queue, priority)) or 0
  return listed == 0 and 0 or math.max(0, listed - number(redis.call("HGET", removed.counts_of(queue, nil, priority), "")))
end

function backlog.count_unkeyed(queue)
  local count = 0
  for _, priority in ipairs(priorities_of(queue)) do count = count + count_level(queue, priority) end
  return count
end

-- A raw push has no time, so its wait is not known.
local function wait_of(item)
  if not item or not records.is_entry(item) then return 0 end
  local record = redis.call("HGET", key.tasks, item)
  if record then return now - (records.read(record).due or record:sub(1, 13)) end
  local times = redis.call("HMGET", key.task .. item:sub(2), "queued", "added")
  return now - (times[1] or times[2] or now)
end

-- Of the tasks that are at the head of a list.
function backlog.longest_wait_ms(queue)
  local longest = math.max(
    wait_of(redis.call("ZRANGE", key.suspects .. queue, 0, 0)[1]), wait_of(redis.call("ZRANGE", key.keyed .. queue, 0, 0)[1])
  )
  for _, priority in ipairs(priorities_of(queue)) do
    local head = count_level(queue, priority) > 0 and redis.call("LINDEX", levels.list(queue, priority), 0)
    longest = math.max(longest, wait_of(head))
  end
  return longest
end
