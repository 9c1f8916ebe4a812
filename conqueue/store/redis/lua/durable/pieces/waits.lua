-- Keeps a durable task that has left its child, until any of its waits is over. The task's field
-- "waits" has them, as JSON from steps.py:
--   text            their names, unless `timer` has the only one
--   due, timer      when the first of them runs out, and its step
--   names           those of the messages that it waits for
--   ended, failed   it wakes once that many of its children have ended, or have not succeeded
-- The field stays until the attempt ends, since waking is no new attempt.
--
-- Such tasks share a sorted set with the queue's dependents, which are scored by their tickets. A
-- score is the due time, plus SPAN if that is a timeout, since `drain` skips only sleeps. So a queue
-- needs two timers, however many of its tasks wait.
--use enqueue, lanes, mail, shelf, steps, tasks, timers
local EARLIEST, SPAN = 1e12, 1e13

local function is_over(task, wait)
  if wait.due and wait.due <= now then return true end
  for _, name in ipairs(wait.names or {}) do
    if mail.has_any(task.id, name) then return true end
  end
  local ended, failed = unpack(redis.call("HMGET", key.steps .. task.id, "#ended", "#failed"))
  return number(ended) >= (wait.ended or math.huge) or number(failed) >= (wait.failed or math.huge)
end

local function is_sleep(step_id)
  return step_id:sub(2, 2) == "z"
end

-- Looking for what it waits for and starting to wait are one script, so nothing can come between.
function waits.begin(task, body)
  local wait = cjson.decode(body)
  local has_lost_writes = wait.calls ~= number(redis.call("HGET", key.steps .. task.id, "#calls"))
  wait.calls = nil
  tasks.save(task, "waits", cjson.encode(wait))
  if has_lost_writes or is_over(task, wait) then return enqueue.now(task) end

  if not enqueue.keeps_its_place(task) then lanes.free_slot(task) end
  tasks.save(task, "status", "waiting")
  shelf.put_away(task)
  local score = not wait.due and 2 * SPAN + now or is_sleep(wait.timer) and wait.due or SPAN + wait.due
  redis.call("ZADD", key.waiting .. task.queue, string.format("%d", score), task.entry)
  if score < SPAN then
    timers.set("rouse " .. task.queue, wait.due)
  elseif wait.due then
    timers.set_timeout("time_out " .. task.queue, wait.due)
  end
end

-- Nothing if it does not wait, or waits for its parents.
local function waits_of(task)
  local stored = task and task.status == "waiting" and (task.waits or shelf.get(task.id, "waits"))
  return stored and cjson.decode(stored)
end

local function wake_up(task)
  redis.call("ZREM", key.waiting .. task.queue, task.entry)
  shelf.bring_back(task)
  enqueue.now(task)
end

-- Something has come for the task.
function waits.look_again(task)
  local wait = waits_of(task)
  if wait and is_over(task, wait) then wake_up(task) end
end

-- Ends the step of a sleep or a receive, if it is over by `limit`. A message that came too late
-- stays unread. Returns false if one has come, and the task's values have no room for it.
function waits.try_to_end(id, step_id, step, limit)
  local due, name, value, came = tonumber(step.about) or math.huge, steps.name_of(step_id), nil, nil
  if not is_sleep(step_id) then value, came = mail.peek(id, name) end
  if value and came <= due then
    if not steps.has_room(id, #value) then return false end
    mail.mark_read(id, name, value)
    steps.change(id, step_id, step, "s", value)
  elseif due <= limit then
    steps.change(id, step_id, step, is_sleep(step_id) and "s" or "t")
  end
  return true
end

-- Wakes a few of the queue's tasks that are due by `limit`. Returns how many steps it took.
local function fire(queue, limit, start, timer_set, timer)
  local waiting, least = key.waiting .. queue, string.format("%d", start + EARLIEST)
  local entries = redis.call("ZRANGEBYSCORE", waiting, least, string.format("%d", start + math.min(limit, SPAN - 1)), "LIMIT", 0, 100)
  for _, entry in ipairs(entries) do
    local task = tasks.load(entry:sub(2))
    local wait = waits_of(task)
    if wait then
      local step = steps.get(task.id, wait.timer)
      if step and step.status == "w" then waits.try_to_end(task.id, wait.timer, step, limit) end
      wake_up(task)
    else
      redis.call("ZREM", waiting, entry) -- someone deleted its key by hand
    end
  end
  local score = redis.call("ZRANGEBYSCORE", waiting, least, string.format("(%d", start + SPAN), "WITHSCORES", "LIMIT", 0, 1)[2]
  if score then redis.call("ZADD", timer_set, math.max(score - start, now), timer .. queue) end
  return 2 * #entries
end

function waits.rouse(queue, limit)
  return fire(queue, limit, 0, key.timers, "rouse ")
end

function waits.time_out(queue, limit)
  return fire(queue, limit, SPAN, key.timeouts, "time_out ")
end
