-- Cancel a task. Inputs: id. Replies "done", "ended" or "unknown".
--use even_when_full, once, withdraw, dependencies

-- It keeps its claim until its child lets go, but whatever outcome comes then is ignored.
local function cancel_claimed(task, claim)
  save(task, "cancelled", now)
  free_unique(task)
  tell_watchers(task)
  redis.call("HSET", key.cancelling, task.entry, claim.name)
  publish(channel.upkeep .. claim.worker, shard)
end

return once(function()
  local task = load_to_change(args.id)
  if not task then return "unknown" end
  if ENDED[task.status] or task.cancelled then return "ended" end
  local may_run = task.status == "queued" or task.status == "running"
  local claim = may_run and claim_holding(task.entry)
  if claim then
    cancel_claimed(task, claim)
  else
    withdraw(task)
    finish_unrun(task, "cancelled")
    follow_up()
  end
  return "done"
end)
