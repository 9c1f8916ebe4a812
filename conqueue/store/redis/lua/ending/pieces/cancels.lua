-- Cancels a task, for cancel.lua and for the message "cancel", which a parent or a group sends.
--use finish, holders, tasks, wake, watchers, withdraw

-- It keeps its claim until its child lets go, but whatever outcome comes then is ignored.
local function cancel_claimed(task, claim)
  tasks.save(task, "cancelled", now)
  finish.free_unique(task)
  finish.cancel_children(task)
  watchers.tell(task.queue, {task.entry})
  redis.call("HSET", key.cancelling, task.entry, claim.name)
  wake.publish(channel.upkeep .. claim.worker, shard)
end

-- Returns "done", "ended" or "unknown".
function cancels.task(id)
  local task = tasks.load_to_change(id)
  if not task then return "unknown" end
  if task.kind == "g" then return use("groups").cancel(task) end
  if tasks.ENDED[task.status] or task.cancelled then return "ended" end
  local may_run = task.status == "queued" or task.status == "running"
  local claim = may_run and holders.of(task.entry)
  if claim then
    cancel_claimed(task, claim)
  else
    withdraw.task(task)
    finish.unrun(task, "cancelled")
  end
  return "done"
end

cancels.MESSAGES = {}

function cancels.MESSAGES.cancel(message)
  if cancels.task(message.id) == "unknown" then use("deferred").pass_on(message) end
  message.steps = 2
end
