-- Do some of the work that deferred.lua keeps. Replies {1 if that was all, else 0; the shards
-- for which this one has messages}.
--use even_when_full, chores, tally
local done = chores.run()
tally.write()
return {done and 1 or 0, redis.call("SMEMBERS", key.outboxes)}
