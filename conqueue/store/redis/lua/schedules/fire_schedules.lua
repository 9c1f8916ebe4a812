-- Fire ticks that no other worker has fired yet.
-- Inputs: ticks, each with name, at, timing, next and, unless it is only put off, id.
--use even_when_full, adding, chores, enqueue, finish, tasks, withdraw

-- Why a task waits for another attempt; nothing if its handler only put it off.
local function last_error(task)
  if task.unhandled_since then return redis.call("HGET", task.hash, "unhandled") end
  return task.failures and (finish.last_error(task))
end

-- Whether the last tick's task is out of the way. One that waits to run again is replaced. If an
-- error is why it waits, it fails, by way of a child that calls the hooks.
local function make_way(last_id)
  if redis.call("HEXISTS", key.tasks, MARK .. last_id) == 1 then return false end
  local last = tasks.load(last_id)
  if not last or tasks.ENDED[last.status] then return true end
  if last.status ~= "scheduled" or not (last.attempts or last.unhandled_since) then return false end
  withdraw.task(last)
  local problem = last_error(last)
  if not problem then
    finish.unrun(last, "cancelled")
  elseif last.unhandled_since then
    finish.fail_unrun(last, problem)
  else
    tasks.save(last, "verdict", problem)
    enqueue.now(last, true)
  end
  return true
end

for _, tick in ipairs(args.ticks) do
  local schedule = key.schedule .. tick.name
  local found = redis.call("HMGET", schedule, "next", "timing", "task", "last_id")
  if found[1] == tick.at and found[2] == tick.timing then
    redis.call("HSET", schedule, "next", tick.next)
    redis.call("ZADD", key.ticks, tick.next, tick.name)
    local spec = cjson.decode(found[3])
    if tick.id and (spec.overlap or not found[4] or make_way(found[4])) then
      adding.store_scheduled(tick.name, spec, tick.id)
    end
  end
end
chores.follow_up()
return "fired"
