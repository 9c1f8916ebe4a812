-- Inputs: queue. Replies {the time, its totals, its history}, as pieces/tally.lua writes them.
--use inputs, clock
return {
  now, redis.call("HGETALL", key.totals .. args.queue), redis.call("HGETALL", key.history .. args.queue),
}
