-- Inputs: name. Replies 1 if there was such a schedule, else 0.
--use even_when_full, once
return once(function()
  redis.call("ZREM", key.ticks, args.name)
  return redis.call("DEL", key.schedule .. args.name)
end)
