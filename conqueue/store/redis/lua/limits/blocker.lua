-- Name the limit that a queued task waits for, as far as this shard knows.
-- Inputs: queue; task_key, if the task is here and has one; home, whether the queue's permits are.
-- Replies with the limit's name, "held" for a key that a handler put off, or nothing.
--use even_when_full, limits, queues
local queue, task_key, rules = args.queue, args.task_key, queues.rules(args.queue)
if task_key then
  if redis.call("HEXISTS", key.held .. queue, task_key) == 1 then return "held" end
  local running = tonumber(redis.call("HGET", key.busy .. queue, task_key) or 0)
  if rules.ordered and running > 0 then return "ordered" end
  if running >= (rules.max_running_per_key or math.huge) then return "max_running_per_key" end
  local log = key.rate .. queue .. " " .. task_key
  if rules.rate_per_key and limits.rate_room(log, rules.rate_per_key) <= 0 then return "rate_per_key" end
end
if args.home and (rules.max_running or rules.rate) then
  local free, limit = limits.free_permits(queue)
  if free <= 0 then return limit end
end
return false
