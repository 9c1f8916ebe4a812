-- Takes a task out of the middle of a list or a lane, and tells whoever pops an item what it is.
-- Searching a whole list would be slow, so an entry far from both ends stays until it is reached.
-- A hash beside the list counts such entries: by entry, and in all under "". One more hash counts
-- them for the whole shard, so that adding.lua knows of an id that has any.
--use lanes, levels, records, lists, tasks
local function list_of(task)
  return task.key and lanes.of(task.queue, task.key, task.priority) or levels.list(task.queue, task.priority)
end

function removed.counts_of(queue, task_key, priority)
  return key.removed .. queue .. (priority and "#" .. priority or "") .. (task_key and " " .. task_key or "")
end

local function count_removed(counts, entry, change)
  for _, hash in ipairs({counts, key.removed}) do
    if redis.call("HINCRBY", hash, entry, change) <= 0 then redis.call("HDEL", hash, entry) end
  end
  if redis.call("HINCRBY", counts, "", change) <= 0 then redis.call("DEL", counts) end
end

function removed.take_out(task)
  local list = list_of(task)
  for _, direction in ipairs({1, -1}) do
    if lists.call("LPOS", list, task.entry, "RANK", direction, "MAXLEN", 1000) then
      return redis.call("LREM", list, direction, task.entry)
    end
  end
  -- A worker of format 1 would drop the entry and leave its count.
  if (lists.call("LLEN", list) or 0) > 2000 and not records.are_format_1() then
    count_removed(removed.counts_of(task.queue, task.key, task.priority), task.entry, 1)
  end
end

-- Of several entries with one id, the earlier are the removed ones. A task that goes to the front
-- would break that rule.
function removed.drop_earlier_entries(task)
  local counts = removed.counts_of(task.queue, task.key, task.priority)
  local count = redis.call("HGET", counts, task.entry)
  if not count then return end
  lists.call("LREM", list_of(task), count, task.entry)
  count_removed(counts, task.entry, -count)
end

-- For an item of a queue's list that is no task's entry. Stores that are older than the counts
-- above can hold removed entries that nothing counts.
function removed.is_raw_push(item)
  if not records.is_entry(item) then return true end
  if redis.call("EXISTS", key.task .. item:sub(2)) == 1 then return false end
  return redis.call("HEXISTS", key.meta, "counts_removed") == 1
end

-- For an item that was popped and is no record. Returns its task, if it still stands for one, and
-- otherwise whether it is a raw push.
function removed.resolve(item, queue, task_key, priority)
  if not records.is_entry(item) then return nil, true end
  local counts = removed.counts_of(queue, task_key, priority)
  if redis.call("HEXISTS", counts, item) == 1 then return count_removed(counts, item, -1) end
  local task = tasks.load(item:sub(2))
  if tasks.waits_in(task, queue, task_key, priority) then return task end
  return nil, not (task_key or priority) and removed.is_raw_push(item)
end
