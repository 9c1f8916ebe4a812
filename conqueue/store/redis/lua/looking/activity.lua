-- Inputs: queue. Replies {the time, its totals, its history}, as tally.lua writes them.
return {
  now, redis.call("HGETALL", key.totals .. args.queue), redis.call("HGETALL", key.history .. args.queue),
}
