-- Inputs: queue. Replies with the priorities, apart from 0, of which it has unkeyed tasks.
return redis.call("ZRANGE", key.levels .. args.queue, 0, -1)
