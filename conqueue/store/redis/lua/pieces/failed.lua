--use task, enqueue, finish, dependencies
-- The ways out of the failed list. The caller has removed the task's entry.
local function retry(task)
  leave_group(task)
  unset(task, "failures", "crashes", "suspicion", "company", "crowd", "cleared")
  unset(task, "unhandled_since", "verdict", "ended", "cause")
  if task.unique then
    redis.call("HSETNX", key.unique, unique_field(task.queue, task.key, task.unique), task.id)
  end
  if number(task.pending) > 0 then return wait_for_parents(task, false) end
  enqueue(task)
end

-- Whoever waits for the task, or depends on it, still learns that it was cancelled.
local function purge(task)
  if task.status == "failed" then leave_group(task) end
  tally(task.queue, "cancelled", -1) -- purged tasks are not counted, since plain ones seldom come here
  finish(task, "cancelled", task.watchers and 10000 or 0)
end

-- Takes one task out of the failed list and passes it to `act`.
local function change_failed(id, act)
  local task = load(id)
  if not task then return "unknown" end
  if task.status ~= "failed" then return "not failed" end
  call_list("LREM", key.ready .. task.queue .. FAILED_SUFFIX, -1, task.entry)
  redis.call("ZREM", key.deadlines, "list " .. id)
  act(task)
  follow_up()
  return "done"
end
