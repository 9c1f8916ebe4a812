--use layout, task, turns, lists
-- Searching a whole list would be slow, so an entry far from both ends stays until it is reached.
-- A hash beside the list counts such entries: by entry, and in all under "".
local function list_of(queue, task_key)
  return task_key and line_of(queue, task_key) or key.ready .. queue
end

local function removed_from(queue, task_key)
  return key.removed .. queue .. (task_key and " " .. task_key or "")
end

local function count_removed(removed, entry, change)
  if redis.call("HINCRBY", removed, entry, change) <= 0 then redis.call("HDEL", removed, entry) end
  if redis.call("HINCRBY", removed, "", change) <= 0 then redis.call("DEL", removed) end
end

local function remove_from_list(task)
  local list = list_of(task.queue, task.key)
  for _, direction in ipairs({1, -1}) do
    if call_list("LPOS", list, task.entry, "RANK", direction, "MAXLEN", 1000) then
      return redis.call("LREM", list, direction, task.entry)
    end
  end
  if (call_list("LLEN", list) or 0) > 2000 then
    count_removed(removed_from(task.queue, task.key), task.entry, 1)
  end
end

-- Of several entries with one id, the earlier are the removed ones. A task that goes to the front
-- would break that rule.
local function remove_earlier_entries(task)
  local removed = removed_from(task.queue, task.key)
  local count = redis.call("HGET", removed, task.entry)
  if not count then return end
  call_list("LREM", list_of(task.queue, task.key), count, task.entry)
  count_removed(removed, task.entry, -count)
end

-- For an item of a queue's list that is no task's entry. Stores that are older than the counts
-- above can hold removed entries that nothing counts.
local function is_raw_push(item)
  if not is_entry(item) then return true end
  if redis.call("EXISTS", key.task .. item:sub(2)) == 1 then return false end
  return redis.call("HEXISTS", key.meta, "counts_removed") == 1
end

-- For an item that was popped and is not plain. Returns its task, if it still stands for one, and
-- otherwise whether it is a raw push.
local function resolve(item, queue, task_key)
  if not is_entry(item) then return nil, true end
  local removed = removed_from(queue, task_key)
  if redis.call("HEXISTS", removed, item) == 1 then return count_removed(removed, item, -1) end
  local task = load(item:sub(2))
  if waits_in(task, queue, task_key) then return task end
  return nil, not task_key and is_raw_push(item)
end
