-- Takes a task that is not running out of wherever it waits.
--use enqueue, finish, holders, lanes, levels, records, removed, suspects, tasks
function withdraw.task(task)
  if task.status == "scheduled" then
    enqueue.unschedule(task)
  elseif task.status == "waiting" then
    redis.call("ZREM", key.waiting .. task.queue, task.entry)
    if task.durable then use("shelf").bring_back(task) end
  elseif task.company then
    suspects.leave(task.queue, task.entry)
  elseif task.key then
    redis.call("ZREM", key.keyed .. task.queue, task.entry)
    removed.take_out(task)
    local listed = redis.call("HGET", key.lane_levels .. task.queue, task.key)
    if not lanes.most_urgent(task.queue, task.key, lanes.drop_if_empty(task.queue, task.key, task.priority, listed)) then
      redis.call("ZREM", key.turns .. task.queue, task.key)
      redis.call("ZREM", key.throttled .. task.queue, task.key)
    end
  else
    removed.take_out(task)
    levels.drop_if_empty(task.queue, task.priority)
  end
end

function withdraw.expire(id)
  local task = tasks.load_to_change(id)
  if task and task.expires and task.status ~= "running" and not holders.of(task.entry) then
    withdraw.task(task)
    finish.unrun(task, "expired")
  end
  return 2 -- steps: it may search a list
end

-- Returns "done", "not scheduled" or "unknown".
function withdraw.to_run_now(id)
  local record = redis.call("HGET", key.tasks, MARK .. id)
  local task = record and records.read_as_task(record, MARK .. id) or tasks.load(id)
  if not task then return "unknown" end
  if task.status ~= "scheduled" then return "not scheduled" end
  task = tasks.load_to_change(id)
  enqueue.unschedule(task)
  enqueue.now(task, task.front)
  return "done"
end
