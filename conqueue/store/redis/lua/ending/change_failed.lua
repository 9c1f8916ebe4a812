-- Give a failed task fresh budgets, or purge it. Inputs: id; retries, for the first.
-- Replies "done", "not failed" or "unknown".
--use even_when_full, chores, failed, once
return once.run(function()
  local reply = failed.change(args.id, args.retries and failed.retry or failed.purge)
  chores.follow_up()
  return reply
end)
