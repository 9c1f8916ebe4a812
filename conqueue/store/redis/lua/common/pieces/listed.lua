-- Tells what an item of a queue's list stands for, and leaves it there.
--use levels, records, removed, tasks

-- For the item at that position of the list. A raw push gets an id, for which
-- the script needs the input `stem`. Returns the entry, whether it is stale, and its record if it has one.
function listed.inspect(item, position, queue, priority)
  local record = redis.call("HGET", key.tasks, item)
  if record then return item, false, record end
  local list, is_counted = levels.list(queue, priority), redis.call("HEXISTS", removed.counts_of(queue, nil, priority), item) == 1
  if not is_counted and removed.is_raw_push(item) then
    item, record = tasks.adopt(queue, item)
    redis.call("LSET", list, position, item)
    return item, false, record
  end
  if not tasks.waits_in(tasks.load(item:sub(2)), queue, nil, priority) then return item, true end
  -- Of an id that was added again, only the last entry counts.
  return item, is_counted and redis.call("LPOS", list, item, "RANK", -1) ~= position
end

-- The stamps of a queue's list, for walks.lua: when each task was last queued.
function listed.stamps(queue, priority)
  return function(item, position)
    local entry, is_stale, record = listed.inspect(item, position, queue, priority)
    if is_stale or record then return record and record:sub(1, 13) or "", entry end
    local times = redis.call("HMGET", key.task .. entry:sub(2), "queued", "added")
    return times[1] or times[2], entry
  end
end

-- Another program may push to a failed list too. That gets an id, but has never failed.
function listed.failed_entry(item, position, queue)
  if records.is_entry(item) then return item end
  local entry = tasks.adopt(queue, item)
  redis.call("LSET", key.ready .. queue .. FAILED_SUFFIX, position, entry)
  return entry
end

-- The stamps of a queue's failed list: when each task failed.
function listed.failed_stamps(queue)
  return function(item, position)
    local entry = listed.failed_entry(item, position, queue)
    return redis.call("HGET", key.task .. entry:sub(2), "ended") or "", entry
  end
end
