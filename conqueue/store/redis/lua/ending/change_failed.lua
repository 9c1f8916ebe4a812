-- Give a failed task fresh budgets, or purge it. Inputs: id; for the first, retries and any from_step.
-- Replies "done", "not failed", "no such step" or "unknown".
--use even_when_full, chores, failed, once
return once.run(function()
  local reply = failed.change(args.id, args.retries and failed.retry or failed.purge, args.from_step)
  chores.follow_up()
  return reply
end)
