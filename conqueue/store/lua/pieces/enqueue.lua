--use task, timers, wake, rules, slots
-- The ways into a queue: now, or at a time.

-- An ordered key's task keeps its slot until it is back at the head of its line.
local function keeps_its_place(task)
  return task.slot and rules_of(task.queue).ordered
end

local function enqueue(task, at_front)
  save(task, "status", "queued", "queued", now)
  if task.key then
    join_line(task.queue, task.key, task.entry, at_front or keeps_its_place(task))
    if task.front then redis.call("ZADD", key.turns .. task.queue, 0, task.key) end
    return free_slot(task)
  end
  redis.call(at_front and "LPUSH" or "RPUSH", key.ready .. task.queue, task.entry)
  wake(key.sleepers .. task.queue, 1)
end

-- A sorted set orders equal times by member, so a ticket keeps them first in, first out.
local function schedule(task, due)
  if due <= now then
    if task.due then unset(task, "due") end
    return enqueue(task, task.front)
  end
  if not keeps_its_place(task) then free_slot(task) end
  local ticket = new_ticket()
  save(task, "status", "scheduled", "due", due, "ticket", ticket)
  redis.call("ZADD", key.scheduled .. task.queue, due, ticket .. task.entry)
  set_timer("promote " .. task.queue, due)
end

local function unschedule(task)
  redis.call("ZREM", key.scheduled .. task.queue, task.ticket .. task.entry)
  unset(task, "ticket", "due")
end

-- Enqueues some of the tasks that are due by `limit`.
local function promote(queue, limit)
  local scheduled = key.scheduled .. queue
  local members = redis.call("ZRANGEBYSCORE", scheduled, "-inf", limit, "LIMIT", 0, 250)
  for _, member in ipairs(members) do
    local task = load(member:sub(14))
    if task then
      unschedule(task)
      enqueue(task, task.front)
    else
      redis.call("ZREM", scheduled, member) -- someone deleted its key by hand
    end
  end
  local next_due = redis.call("ZRANGE", scheduled, 0, 0, "WITHSCORES")[2]
  if next_due then redis.call("ZADD", key.timers, next_due, "promote " .. queue) end
  return #members
end
