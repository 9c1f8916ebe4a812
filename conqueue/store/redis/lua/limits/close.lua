-- Say that a queue's rate, which its home shard keeps, allows nothing for a while. Until then claims
-- pass the queue over. Inputs: queue, ms. Replies "closed".
--use even_when_full, timers
redis.call("HSET", key.queue .. args.queue, "closed_until", now + args.ms)
timers.set("wake " .. args.queue, now + args.ms)
return "closed"
