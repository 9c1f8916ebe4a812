-- Add a schedule's task now, whatever its last one is doing.
-- Inputs: name, id. Replies with the id, or false if there is no such schedule.
--use adding, once, owners
return once.run(function()
  local schedule = key.schedule .. args.name
  local spec, its_owners = unpack(redis.call("HMGET", schedule, "task", "owners"))
  return spec and owners.is_wanted(its_owners) and adding.store_scheduled(args.name, cjson.decode(spec), args.id)
end)
