-- Inputs: ids. Replies, for each, the id of the task that it is an alias of, or nothing.
return redis.call("HMGET", key.aliases, unpack(args.ids))
