-- Inputs: name; age_ms, if a worker wants it in another shard.
-- Replies "removed", "absent", or "overruled" if a later worker has put it here.
--use even_when_full, once, owners
return once.run(function()
  if args.age_ms and owners.is_overruled(key.schedule .. args.name, args.age_ms) then return "overruled" end
  redis.call("ZREM", key.ticks, args.name)
  return redis.call("DEL", key.schedule .. args.name) == 1 and "removed" or "absent"
end)
