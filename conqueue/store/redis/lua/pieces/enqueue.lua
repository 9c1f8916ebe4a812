--use task, timers, wake, rules, slots, lists, removed
-- The ways into a queue: now, or at a time.
local schedule

-- An ordered key's task keeps its slot until it is back at the head of its line.
local function keeps_its_place(task)
  return task.slot and rules_of(task.queue).ordered
end

-- A suspect waits apart, and keeps its key's slot: see suspects.lua.
local function set_apart(task)
  -- Within one company, those with a crowd come last, and each task goes to the front of its kind.
  local place = (task.crowd and 0.9 or 0.4) - tonumber(new_ticket(), 16) % 4e8 / 1e9
  redis.call("ZADD", key.suspects .. task.queue, string.format("%.9f", task.company + place), task.entry)
  redis.call("SADD", key.suspected, task.queue)
  wake_for_tasks(task.queue, 1)
  ask_for_upkeep()
end

local function enqueue(task, at_front)
  save(task, "status", "queued", "queued", now)
  if task.company then return set_apart(task) end
  at_front = at_front or keeps_its_place(task)
  if at_front then remove_earlier_entries(task) end
  if task.key then
    join_line(task.queue, task.key, task.entry, at_front)
    if task.front then redis.call("ZADD", key.turns .. task.queue, 0, task.key) end
    return free_slot(task)
  end
  if not call_list(at_front and "LPUSH" or "RPUSH", key.ready .. task.queue, task.entry) then
    return schedule(task, now + 5000)
  end
  wake_for_tasks(task.queue, 1)
end

-- A sorted set orders equal times by member, so a ticket keeps them first in, first out.
function schedule(task, due)
  if due <= now then
    if task.due then unset(task, "due") end
    return enqueue(task, task.front)
  end
  if not keeps_its_place(task) and not task.company then free_slot(task) end
  local ticket = new_ticket()
  save(task, "status", "scheduled", "due", due, "ticket", ticket)
  redis.call("ZADD", key.scheduled .. task.queue, due, ticket .. task.entry)
  set_timer("promote " .. task.queue, due)
end

local function unschedule(task)
  redis.call("ZREM", key.scheduled .. task.queue, task.ticket .. task.entry)
  unset(task, "ticket", "due")
end

-- Enqueues a few of the tasks that are due by `limit`. For more, the queue waits for another turn,
-- behind every timer that is due now.
local function promote(queue, limit)
  local scheduled = key.scheduled .. queue
  local members = redis.call("ZRANGEBYSCORE", scheduled, "-inf", limit, "LIMIT", 0, 50)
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
  if next_due then redis.call("ZADD", key.timers, math.max(next_due, now), "promote " .. queue) end
  return #members
end
