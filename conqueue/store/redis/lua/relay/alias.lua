-- Inputs: id. Replies with the id of the task into which its row has merged, if any.
return redis.call("HGET", key.aliases, args.id)
