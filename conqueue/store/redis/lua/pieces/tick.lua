--use add
local function add_scheduled_task(schedule, spec, id)
  redis.call("SADD", key.queues, spec.queue)
  add(spec, id, redis.call("HGET", schedule, "data"))
  redis.call("HSET", schedule, "last_at", NOW, "last_id", id)
  return id
end
