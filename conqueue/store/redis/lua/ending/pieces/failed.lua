-- The ways out of the failed list. Before `retry` or `purge`, the caller removes the task's entry.
--use causes, deferred, dependencies, enqueue, finish, lists, records, tally, tasks
function failed.retry(task)
  causes.leave(task)
  if task.debounced and not use("follow_ups").is_last_edit(task) then return finish.unrun(task, "cancelled", true) end
  tasks.unset(task, "failures", "crashes", "suspicion", "company", "crowd", "cleared")
  tasks.unset(task, "unhandled_since", "verdict", "ended", "cause")
  if task.unique then
    redis.call("HSETNX", key.unique, records.unique_field(task.queue, task.key, task.unique), task.id)
  end
  if task.durable then use("forgetting").exceptions(task, (finish.last_error(task))) end
  if task.member_of then
    local message = {kind = "member_returns", group = task.member_of, id = task.id, target = shard, queue = task.queue}
    deferred.send(deferred.shard_in(task.member_of), message)
  end
  if number(task.pending) > 0 then return dependencies.wait_for_parents(task, false) end
  enqueue.now(task)
end

-- Whoever waits for the task, or depends on it, still learns that it was cancelled.
function failed.purge(task)
  if task.status == "failed" then causes.leave(task) end
  tally.add(task.queue, "cancelled", -1) -- purged tasks are not counted, since plain ones seldom come here
  finish.as(task, "cancelled", redis.call("HEXISTS", key.watchers .. task.queue, task.entry) == 1 and 10000 or 0)
end

-- Takes one task out of the failed list and passes it to `act`.
function failed.change(id, act, from_step)
  local task = tasks.load(id)
  if not task then return "unknown" end
  if task.status ~= "failed" or task.kind == "g" then return "not failed" end
  if from_step and not use("forgetting").from_step(task, from_step, (finish.last_error(task))) then return "no such step" end
  lists.call("LREM", key.ready .. task.queue .. FAILED_SUFFIX, -1, task.entry)
  redis.call("ZREM", key.deadlines, "list " .. id)
  act(task)
  return "done"
end

-- FAILED_TTL. A failed list is in order of failure, so only its head is looked at.
-- Does a bounded share. Returns whether there may be more.
function failed.delete_old(names, ttl_ms)
  local steps = 0
  for _, queue in ipairs(names) do
    local list = key.ready .. queue .. FAILED_SUFFIX
    local entry = lists.call("LINDEX", list, 0)
    while entry do
      local status, ended = unpack(redis.call("HMGET", key.task .. entry:sub(2), "status", "ended"))
      if status == "failed" and now - ended < ttl_ms then break end
      if steps == 250 then return true end
      steps = steps + 1
      redis.call("LPOP", list)
      if status == "failed" then failed.purge(tasks.load(entry:sub(2))) end
      entry = redis.call("LINDEX", list, 0)
    end
  end
  return false
end
