-- Add a schedule's task now, whatever its last one is doing.
-- Inputs: name, id. Replies with the id, or false if there is no such schedule.
--use once, tick, owners
return once(function()
  local schedule = key.schedule .. args.name
  local spec, owners = unpack(redis.call("HMGET", schedule, "task", "owners"))
  return spec and is_wanted(owners) and add_scheduled_task(schedule, cjson.decode(spec), args.id)
end)
