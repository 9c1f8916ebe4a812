-- Read one task. Inputs: id; skip, fields to leave out; watcher, who is told when it ends;
--   cut, to have only that many bytes of its payload, as "preview".
-- Replies with names and values, of which later ones win; nothing if there is no such task.
--use claims, layout, queues, results, tasks
local function extend(fields, ...)
  for _, item in ipairs({...}) do fields[#fields + 1] = item end
end

local function watch()
  redis.call("HDEL", key.meta, "") -- see even_when_full.lua
  local task = tasks.load_to_change(args.id)
  if task and not tasks.ENDED[task.status] and not (task.watchers or ""):find(args.watcher, 1, true) then
    tasks.save(task, "watchers", (task.watchers or "") .. " " .. args.watcher)
  end
end

local function read()
  local record = redis.call("HGET", key.tasks, MARK .. args.id)
  if record then
    local added, kind, queue, data, task_key = layout.read_record(record)
    local fields = {"queue", queue, "status", "queued", "kind", kind, "added", added, "data", data}
    if task_key then extend(fields, "key", task_key) end
    return fields, "queued", queue
  end
  local task = tasks.load(args.id)
  if not task then return results.find(args.id) or {} end
  local fields = {}
  for _, name in ipairs(redis.call("HKEYS", task.hash)) do
    if not args.skip[name] then
      fields[#fields + 1] = name
      fields[#fields + 1] = redis.call("HGET", task.hash, name)
    end
  end
  return fields, task.status, task.queue
end

if args.watcher then watch() end
local fields, status, queue = read()
for i = 1, args.cut and #fields or 0, 2 do
  if fields[i] == "data" then fields[i], fields[i + 1] = "preview", fields[i + 1]:sub(1, args.cut) end
end
local claim = (status == "queued" or status == "running") and claims.holding(MARK .. args.id)
if claim then extend(fields, "status", "running", "started", claim.started, "worker", claim.worker) end
if status == "queued" and not claim and redis.call("ZSCORE", key.suspects .. queue, MARK .. args.id) then
  extend(fields, "blocker", "suspect")
end
if status == "queued" and not claim and queues.rules(queue).paused then
  extend(fields, "blocker", "paused")
end
return fields
