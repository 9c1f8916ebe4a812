-- Stop or resume the claiming of a queue's tasks. Inputs: queue, paused. Replies "done".
--use even_when_full, ready, wake
if args.paused then
  redis.call("SADD", key.queues, args.queue)
  redis.call("HSET", key.queue .. args.queue, "paused", 1)
else
  redis.call("HDEL", key.queue .. args.queue, "paused")
  wake.for_tasks(args.queue, ready.count(args.queue, "all"))
  wake.upkeep()
end
return "done"
