--use task, enqueue, finish, claims
-- Takes a task that is not running out of wherever it waits.

-- Searching a whole list would be slow, so an entry far from both ends stays until it is reached.
local function remove_if_near_an_end(list, entry)
  for _, direction in ipairs({1, -1}) do
    if redis.call("LPOS", list, entry, "RANK", direction, "MAXLEN", 1000) then
      return redis.call("LREM", list, direction, entry)
    end
  end
end

local function withdraw(task)
  if task.status == "scheduled" then
    unschedule(task)
  elseif task.status == "waiting" then
    redis.call("ZREM", key.waiting .. task.queue, task.entry)
  elseif task.key then
    local line = line_of(task.queue, task.key)
    redis.call("ZREM", key.keyed .. task.queue, task.entry)
    remove_if_near_an_end(line, task.entry)
    if redis.call("EXISTS", line) == 0 then redis.call("ZREM", key.turns .. task.queue, task.key) end
  else
    remove_if_near_an_end(key.ready .. task.queue, task.entry)
  end
end

local function expire(id)
  local task = load(id)
  if task and task.expires and task.status ~= "running" then
    withdraw(task)
    finish_unrun(task, "expired")
  end
  return 2 -- steps: it may search a list
end
