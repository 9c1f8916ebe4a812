-- Cancel a task or a group. Inputs: id. Replies "ended", "unknown" or "done"; or "begun", if it has
-- left work or messages for its children or its members.
--use even_when_full, cancels, chores, deferred, once
return once.run(function()
  local reply = cancels.task(args.id)
  local has_work = deferred.added
  chores.follow_up()
  return has_work and redis.call("EXISTS", key.chores, key.outboxes) > 0 and "begun" or reply
end)
