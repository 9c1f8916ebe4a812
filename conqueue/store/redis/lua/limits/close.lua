-- Say that a queue's rate, which its home shard keeps, allows nothing for a while. Until then claims
-- pass the queue over. Inputs: queue, ms. Replies "closed".
--use even_when_full, limits
limits.close(args.queue, now + args.ms)
return "closed"
