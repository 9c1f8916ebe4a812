-- Inputs: id. Replies 1 if this shard has a task or a result of that id, else 0.
--use results
return results.task_exists(args.id) and 1 or 0
