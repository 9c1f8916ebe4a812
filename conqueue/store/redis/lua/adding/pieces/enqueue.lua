-- The ways into a queue: now, or at a time. Adds, retries and hand-backs all come through here, and
-- upkeep promotes the tasks whose time has come.
--use lanes, levels, queues, records, removed, tasks, timers, wake

-- An ordered key's task keeps its slot until it is back at the head of its lane.
function enqueue.keeps_its_place(task)
  return task.slot and queues.rules(task.queue).ordered
end

-- A suspect waits apart, and keeps its key's slot: see suspects.lua.
local function set_apart(task)
  -- Within one company, those with a crowd come last, and each task goes to the front of its kind.
  local place = (task.crowd and 0.9 or 0.4) - tonumber(tasks.new_ticket(), 16) % 4e8 / 1e9
  redis.call("ZADD", key.suspects .. task.queue, string.format("%.9f", task.company + place), task.entry)
  redis.call("SADD", key.suspected, task.queue)
  wake.for_tasks(task.queue, 1)
  wake.upkeep()
end

function enqueue.now(task, at_front)
  tasks.save(task, "status", "queued", "queued", now)
  if task.company then return set_apart(task) end
  at_front = at_front or enqueue.keeps_its_place(task)
  if at_front then removed.drop_earlier_entries(task) end
  if task.key then
    lanes.join(task, task.entry, at_front)
    return lanes.free_slot(task)
  end
  if not levels.push(task.queue, task.priority, task.entry, at_front) then
    return enqueue.at(task, now + 5000)
  end
  wake.for_tasks(task.queue, 1)
end

-- A sorted set orders equal times by member, so a ticket keeps them first in, first out.
function enqueue.at(task, due)
  if due <= now then
    if task.due then tasks.unset(task, "due") end
    return enqueue.now(task, task.front)
  end
  if not enqueue.keeps_its_place(task) and not task.company then lanes.free_slot(task) end
  local ticket = tasks.new_ticket()
  tasks.save(task, "status", "scheduled", "due", due, "ticket", ticket)
  redis.call("ZADD", key.scheduled .. task.queue, due, ticket .. task.entry)
  timers.set("promote " .. task.queue, due)
end

function enqueue.unschedule(task)
  redis.call("ZREM", key.scheduled .. task.queue, task.ticket .. task.entry)
  tasks.unset(task, "ticket", "due")
end

-- Returns how many steps it took. A record only needs its entry moved.
local function promote_one(queue, entry, record)
  local notes = record and records.read(record)
  if notes and notes.key then
    lanes.join(notes, entry, notes.front)
    return 1
  elseif notes and levels.push(queue, notes.priority, entry, notes.front) then
    return 0.25
  end
  local task = tasks.load_to_change(entry:sub(2))
  if task and task.ticket then -- unless someone deleted its key by hand, or a client of format 1 cancelled it
    enqueue.unschedule(task)
    enqueue.now(task, task.front)
  end
  return 1
end

-- Enqueues a few of the tasks that are due by `limit`. For more, the queue waits for another turn,
-- behind every timer that is due now. Returns how many steps it took.
function enqueue.promote(queue, limit)
  local scheduled, entries, steps = key.scheduled .. queue, {}, 0
  local members = redis.call("ZRANGEBYSCORE", scheduled, "-inf", limit, "LIMIT", 0, 100)
  for i, member in ipairs(members) do entries[i] = member:sub(13) end
  if members[1] then
    for i, record in ipairs(redis.call("HMGET", key.tasks, unpack(entries))) do
      steps = steps + promote_one(queue, entries[i], record)
    end
    redis.call("ZREM", scheduled, unpack(members))
    wake.for_tasks(queue, #members)
  end
  local next_due = redis.call("ZRANGE", scheduled, 0, 0, "WITHSCORES")[2]
  if next_due then redis.call("ZADD", key.timers, math.max(next_due, now), "promote " .. queue) end
  return steps
end
