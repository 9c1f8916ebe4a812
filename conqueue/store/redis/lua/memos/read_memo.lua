-- Inputs: name. Replies with the memo, or false if there is none.
return redis.call("GET", key.memo .. args.name)
