-- A queue's *rules*: its limits, as declare.lua recorded them, and how many of its tasks are running;
-- whether it is paused, or closed by its rate; whether it has a task_ended hook, has had tasks that
-- expire, or is dropping the members of a cancelled group.
-- A rate is a pair: tasks, and the window in ms. `slots` is how many more tasks, or calls of a batch
-- handler, max_running allows; a Cluster goes by permits instead, as limits.lua describes.
queues.known = {}

function queues.rules(queue)
  if not queues.known[queue] then
    local found = redis.call("HMGET", key.queue .. queue, "limits", "paused", "closed_until", "hooked", "expiring", "dropping")
    local rules = found[1] and cjson.decode(found[1]) or {}
    if rules.max_running and not tag then
      local counts = redis.call("HMGET", key.queue .. queue, "running", "riders")
      rules.slots = rules.max_running - number(counts[1]) + number(counts[2])
    end
    if found[2] then rules.paused = true end
    if found[2] or number(found[3]) > now then rules.closed = true end
    if found[4] then rules.hooked = true end
    if found[5] or found[6] then rules.inspects = true end
    if found[6] then rules.dropping = true end
    queues.known[queue] = rules
  end
  return queues.known[queue]
end
