-- Cancel a task. Inputs: id. Replies "done", "ended" or "unknown".
--use even_when_full, chores, finish, holders, once, tasks, wake, watchers, withdraw

-- It keeps its claim until its child lets go, but whatever outcome comes then is ignored.
local function cancel_claimed(task, claim)
  tasks.save(task, "cancelled", now)
  finish.free_unique(task)
  watchers.tell(task.queue, {task.entry})
  redis.call("HSET", key.cancelling, task.entry, claim.name)
  wake.publish(channel.upkeep .. claim.worker, shard)
end

return once.run(function()
  local task = tasks.load_to_change(args.id)
  if not task then return "unknown" end
  if tasks.ENDED[task.status] or task.cancelled then return "ended" end
  local may_run = task.status == "queued" or task.status == "running"
  local claim = may_run and holders.of(task.entry)
  if claim then
    cancel_claimed(task, claim)
  else
    withdraw.task(task)
    finish.unrun(task, "cancelled")
    chores.follow_up()
  end
  return "done"
end)
