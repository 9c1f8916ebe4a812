-- Give a failed task fresh budgets. Inputs: id. Replies "done", "not failed" or "unknown".
--use even_when_full, failed, once
return once.run(function() return failed.change(args.id, failed.retry) end)
