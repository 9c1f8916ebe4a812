-- Read one task. Inputs: id; skip, fields to leave out, or "steps"; watcher, who is told when it ends;
--   cut, to have only that many bytes of its payload, unless it is a raw push.
-- Replies with names and values, of which later ones win; nothing if there is no such task.
-- With ids in place of id, it has such a reply for each.
--use holders, queues, records
local function extend(fields, ...)
  for _, item in ipairs({...}) do fields[#fields + 1] = item end
end

-- Returns the task too, unless it has ended as a record.
local function read(id, entry)
  local record, fields = redis.call("HGET", key.tasks, entry), {}
  if record then
    local task, data = records.read_as_task(record, entry)
    for name, value in pairs(task) do extend(fields, name, value) end
    if not args.skip.data then extend(fields, "data", data) end
    return fields, task
  end
  local hash = key.task .. id
  local found = redis.call("HMGET", hash, "queue", "status", "cancelled", "ended", "shelved", "kind")
  if not found[1] then return (use("results").find(id, args.skip.result)) or {} end
  for _, name in ipairs(redis.call("HKEYS", hash)) do
    if not args.skip[name] then extend(fields, name, redis.call("HGET", hash, name)) end
  end
  for name in (found[5] or ""):gmatch("%S+") do
    if not args.skip[name] then extend(fields, name, use("shelf").get(id, name)) end
  end
  if not args.skip.steps and redis.call("EXISTS", key.steps .. id) == 1 then
    extend(fields, "steps", redis.call("HGETALL", key.steps .. id))
  end
  return fields, {queue = found[1], status = found[2], cancelled = found[3], ended = found[4], kind = found[6]}
end

local function watch(id, entry, queue)
  redis.call("HDEL", key.meta, "") -- see even_when_full.lua
  if not records.are_format_1() then
    use("watchers").add(queue, entry, args.watcher)
  else -- its workers look for watchers in the task's own hash
    local hash = use("tasks").load_to_change(id).hash
    local known = redis.call("HGET", hash, "watchers") or ""
    if not known:find(args.watcher, 1, true) then redis.call("HSET", hash, "watchers", known .. " " .. args.watcher) end
  end
end

local function look_up(id)
  local entry = MARK .. id
  local fields, task = read(id, entry)
  for i = 1, args.cut and task and task.kind ~= "r" and #fields or 0, 2 do
    if fields[i] == "data" then fields[i + 1] = fields[i + 1]:sub(1, args.cut) end
  end
  if not task or task.ended then return fields end

  if args.watcher and not task.cancelled then watch(id, entry, task.queue) end
  local claim = (task.status == "queued" or task.status == "running") and holders.of(entry)
  if claim then
    extend(fields, "status", "running", "started", claim.started, "worker", claim.worker)
  elseif task.status == "queued" and queues.rules(task.queue).paused then
    extend(fields, "blocker", "paused")
  elseif task.status == "queued" and redis.call("ZSCORE", key.suspects .. task.queue, entry) then
    extend(fields, "blocker", "suspect")
  end
  return fields
end

if args.id then return look_up(args.id) end
local replies = {}
for i, id in ipairs(args.ids) do replies[i] = look_up(id) end
return replies
