--use enqueue, finish, dependencies, results, claims
-- Stores one task. `spec` has its queue and kind, and the fields that lib/options.py gives.

-- Returns the id and true; or, for a task that was there already, that one's id.
local function add(spec, id, data, parents)
  if spec.only_key and #data <= MAX_PLAIN_BYTES then
    redis.call("HSET", key.tasks, MARK .. id, make_record(NOW, spec.kind, spec.queue, data, spec.key))
    join_line(spec.queue, spec.key, MARK .. id)
    return id, true
  end
  if spec.own_id and exists(id) then return id end
  if spec.unique then
    local field = unique_field(spec.queue, spec.key, spec.unique)
    local holder = redis.call("HGET", key.unique, field)
    -- A running task may pass its string on to its successor.
    if holder and not (holder == spec.added_by and claim_holding(MARK .. holder)) then return holder end
    redis.call("HSET", key.unique, field, id)
  end

  local due = spec.at_ms or now + (spec.delay_ms or 0)
  local expires = spec.expires_at_ms or spec.expires_in_ms and now + spec.expires_in_ms
  local task = create(id, now, spec.kind, spec.queue, data)
  for _, name in ipairs({"options", "key", "unique", "meta"}) do
    if spec[name] then save(task, name, spec[name]) end
  end
  if spec.at_front then save(task, "front", 1) end
  if spec.keep_payload then save(task, "keep_payload", 1) end
  if expires then
    save(task, "expires", expires)
    set_deadline("expire " .. id, expires)
  end
  if not spec.parent_count then
    schedule(task, due)
  else
    save(task, "parents", key.parents .. id .. MARK .. new_ticket(), "parent_count", spec.parent_count)
    if due > now then save(task, "due", due) end
    if spec.allow_failure then save(task, "allow_failure", 1) end
    redis.call("SET", task.parents, parents)
    wait_for_parents(task, true)
  end
  return id, true
end
