--use task, enqueue, finish, claims, removed, suspects
-- Takes a task that is not running out of wherever it waits.
local function withdraw(task)
  if task.status == "scheduled" then
    unschedule(task)
  elseif task.status == "waiting" then
    redis.call("ZREM", key.waiting .. task.queue, task.entry)
  elseif task.company then
    leave_suspects(task.queue, task.entry)
  elseif task.key then
    redis.call("ZREM", key.keyed .. task.queue, task.entry)
    remove_from_list(task)
    if redis.call("EXISTS", line_of(task.queue, task.key)) == 0 then
      redis.call("ZREM", key.turns .. task.queue, task.key)
      redis.call("ZREM", key.throttled .. task.queue, task.key)
    end
  else
    remove_from_list(task)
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
