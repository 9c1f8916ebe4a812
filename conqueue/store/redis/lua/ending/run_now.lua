-- Queue a scheduled task, as its timer would. Inputs: id. Replies "done", "not scheduled" or "unknown".
--use even_when_full, once, withdraw
return once.run(function() return withdraw.to_run_now(args.id) end)
