-- Write something, so that a WAIT after it covers all that this shard has. Replies "touched".
--use even_when_full
redis.call("HINCRBY", key.meta, "tickets", 1)
return "touched"
