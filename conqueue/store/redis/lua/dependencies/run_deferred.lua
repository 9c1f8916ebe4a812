-- Do some of the work that dependencies have left. Replies {1 if that was all, else 0; the shards
-- for which this one has messages}.
--use even_when_full, dependencies, tally
local done = dependencies.run_deferred()
tally.write()
return {done and 1 or 0, redis.call("SMEMBERS", key.outboxes)}
