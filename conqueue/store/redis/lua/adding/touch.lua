-- As find_id.lua, and also write something, so that a WAIT after it covers all that this shard has.
--use even_when_full, results
redis.call("HINCRBY", key.meta, "tickets", 1)
return results.existing(args.ids)
