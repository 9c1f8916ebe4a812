-- Purge one failed task. Inputs: id. Replies "done", "not failed" or "unknown".
--use even_when_full, once, failed
return once(function() return change_failed(args.id, purge) end)
