-- Inputs: queue. Replies {the time, its totals, its history, its functions}, as tally.lua writes them.
--use even_when_full, tally
tally.add_up(args.queue)
return {
  now, redis.call("HGETALL", key.totals .. args.queue), redis.call("HGETALL", key.history .. args.queue),
  redis.call("HGETALL", key.by_function .. args.queue),
}
