-- Cancel tasks, or queue those that are scheduled. Inputs: ids; change, which is "cancel" or "run_now".
-- Replies {how many it changed, whether that has left work or messages}.
--use even_when_full, cancels, chores, deferred, once, withdraw
return once.run(function()
  local change, done = args.change == "cancel" and cancels.task or withdraw.to_run_now, 0
  for _, id in ipairs(args.ids) do done = done + (change(id) == "done" and 1 or 0) end
  local has_work = deferred.added
  chores.follow_up()
  return {done, has_work and redis.call("EXISTS", key.chores, key.outboxes) > 0}
end)
