-- Stop or resume the claiming of a queue's tasks. Inputs: queue, paused. Replies "done".
--use even_when_full, inputs, wake, ready
if args.paused then
  redis.call("SADD", key.queues, args.queue)
  redis.call("HSET", key.queue .. args.queue, "paused", 1)
else
  redis.call("HDEL", key.queue .. args.queue, "paused")
  wake_for_tasks(args.queue, count_ready(args.queue, "all"))
  ask_for_upkeep()
end
return "done"
