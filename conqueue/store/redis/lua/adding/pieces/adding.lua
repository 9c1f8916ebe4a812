-- Stores one task, for add.lua and for the scripts that fire schedules.
--use claims, dependencies, enqueue, finish, lanes, layout, results, tasks, timers

-- `spec` has its queue and kind, and the fields that lib/options.py gives.
-- Returns the id and true; or, for a task that was there already, that one's id.
function adding.store(spec, id, data, parents)
  if spec.only_key and #data <= MAX_PLAIN_BYTES then
    redis.call("HSET", key.tasks, MARK .. id, layout.make_record(NOW, spec.kind, spec.queue, data, spec.key))
    lanes.join(spec.queue, spec.key, MARK .. id)
    return id, true
  end
  if spec.own_id and results.task_exists(id) then return id end
  if spec.unique then
    local field = finish.unique_field(spec.queue, spec.key, spec.unique)
    local holder = redis.call("HGET", key.unique, field)
    -- A running task may pass its string on to its successor.
    if holder and not (holder == spec.added_by and claims.holding(MARK .. holder)) then return holder end
    redis.call("HSET", key.unique, field, id)
  end

  local due = spec.at_ms or now + (spec.delay_ms or 0)
  local expires = spec.expires_at_ms or spec.expires_in_ms and now + spec.expires_in_ms
  local task = tasks.create(id, now, spec.kind, spec.queue, data)
  for _, name in ipairs({"options", "key", "unique", "meta"}) do
    if spec[name] then tasks.save(task, name, spec[name]) end
  end
  if spec.at_front then tasks.save(task, "front", 1) end
  if spec.keep_payload then tasks.save(task, "keep_payload", 1) end
  if expires then
    tasks.save(task, "expires", expires)
    timers.set_deadline("expire " .. id, expires)
  end
  if not spec.parent_count then
    enqueue.at(task, due)
  else
    tasks.save(task, "parents", key.parents .. id .. MARK .. tasks.new_ticket(), "parent_count", spec.parent_count)
    if due > now then tasks.save(task, "due", due) end
    if spec.allow_failure then tasks.save(task, "allow_failure", 1) end
    redis.call("SET", task.parents, parents)
    dependencies.wait_for_parents(task, true)
  end
  return id, true
end

function adding.store_scheduled(schedule, spec, id)
  redis.call("SADD", key.queues, spec.queue)
  adding.store(spec, id, redis.call("HGET", schedule, "data"))
  redis.call("HSET", schedule, "last_at", NOW, "last_id", id)
  return id
end
