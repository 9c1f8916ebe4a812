-- Read tasks for a copy, as many as fit in about 1 MB. Inputs: ids; running, if claims hold them;
--   kept, to pass over all but groups and the ended tasks that are kept for a dependent.
-- Replies, for each id that it got to, with the names and values that look_up.lua would give, less
-- the steps, and with those that are added below; none if there is no such task.
--use holders, records, shelf
local function is_kept(id)
  local kind, holds, keep_until = unpack(redis.call("HMGET", key.task .. id, "kind", "holds", "keep_until"))
  return keep_until and number(holds) > 0 or (kind == "g" and not keep_until)
end

local function read(id)
  local record = redis.call("HGET", key.tasks, MARK .. id)
  if record then
    local task, data = records.read_as_task(record, MARK .. id)
    task.data = data
    return task
  end
  local task, stored = {}, redis.call("HGETALL", key.task .. id)
  for i = 1, #stored, 2 do task[stored[i]] = stored[i + 1] end
  for name in (task.shelved or ""):gmatch("%S+") do task[name] = shelf.get(id, name) end
  return task
end

local function add_what_lies_apart(id, task)
  if task.unique then
    local field = records.unique_field(task.queue, task.key, task.unique)
    task.has_unique = redis.call("HGET", key.unique, field) == id and "1"
    task.is_last_edit = redis.call("HGET", key.last_edits, field) == id and "1"
  end
  task.held_until = task.key and redis.call("HGET", key.held .. task.queue, task.key)
  task.parents = task.parents and redis.call("GET", task.parents)
  if task.durable then
    task.has_mail = redis.call("EXISTS", key.mail .. id) == 1 and "1"
    task.has_children = redis.call("EXISTS", key.children .. id) == 1 and "1"
  end
  local claim = args.running and holders.of(MARK .. id)
  if claim then task.status, task.started, task.worker = "running", claim.started, claim.worker end
end

local reply, bytes = {}, 0
for i, id in ipairs(args.ids) do
  local task, fields = (not args.kept or is_kept(id)) and read(id) or {}, {}
  if task.queue then add_what_lies_apart(id, task) end
  for name, value in pairs(task.queue and task or {}) do
    if value then fields[#fields + 1], fields[#fields + 2], bytes = name, value, bytes + #value end
  end
  reply[i] = fields
  if bytes > 1024 * 1024 then break end
end
return reply
