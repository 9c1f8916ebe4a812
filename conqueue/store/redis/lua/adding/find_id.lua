-- Inputs: ids. Replies with those of which this shard has a task or a result.
--use results
return results.existing(args.ids)
