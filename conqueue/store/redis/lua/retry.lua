-- Give a failed task fresh budgets. Inputs: id. Replies "done", "not failed" or "unknown".
--use even_when_full, once, failed
return once(function() return change_failed(args.id, retry) end)
