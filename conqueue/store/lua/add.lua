-- Add tasks that are large or have options.
-- Inputs: queue, kind, ids, and what lib/options.py gives; then the parents; then the payloads.
-- Replies with the ids: for a task that was there already, that one's.
--use once, enqueue, finish, dependencies, results
local parents = next_argument()
local due = args.at_ms or now + (args.delay_ms or 0)
local expires = args.expires_at_ms or args.expires_in_ms and now + args.expires_in_ms

local function exists(id)
  return redis.call("EXISTS", key.task .. id) == 1
    or redis.call("HEXISTS", key.tasks, MARK .. id) == 1 or find_result(id)
end

local function add(id, data)
  if args.only_key and #data <= MAX_PLAIN_BYTES then
    redis.call("HSET", key.tasks, MARK .. id, make_record(NOW, args.kind, args.queue, data, args.key))
    join_line(args.queue, args.key, MARK .. id)
    return id
  end
  if args.own_id and exists(id) then return id end
  if args.unique then
    local field = unique_field(args.queue, args.key, args.unique)
    if redis.call("HSETNX", key.unique, field, id) == 0 then
      return redis.call("HGET", key.unique, field)
    end
  end

  local task = create(id, now, args.kind, args.queue, data)
  for _, name in ipairs({"options", "key", "unique", "meta"}) do
    if args[name] then save(task, name, args[name]) end
  end
  if args.at_front then save(task, "front", 1) end
  if expires then
    save(task, "expires", expires)
    set_timer("expire " .. id, expires)
  end
  if parents == "" then
    schedule(task, due)
  else
    save(task, "parents", key.parents .. id .. MARK .. new_ticket(), "parent_count", args.parent_count)
    if due > now then save(task, "due", due) end
    if args.allow_failure then save(task, "allow_failure", 1) end
    redis.call("SET", task.parents, parents)
    wait_for_parents(task, true)
  end
  return id
end

return once(function()
  redis.call("LLEN", key.ready .. args.queue) -- fails, before any change, if that is no list
  redis.call("SADD", key.queues, args.queue)
  local ids, payloads = {}, {}
  for i = 1, #args.ids do payloads[i] = next_argument() end
  local first, last, step = 1, #payloads, 1
  if args.at_front then first, last, step = last, first, -1 end -- so that they keep their order
  for i = first, last, step do ids[i] = add(args.ids[i], payloads[i]) end
  follow_up()
  return ids
end)
