-- Each key of a queue has a list of its own, its *lane*. The keys that may run are in a sorted set, in
-- the order of their turns. A key that is blocked is not in it, so a claim never looks at its tasks.
-- Turns are counted and not timed, because Redis's clock can step back.
-- A keyed task holds one of its key's slots from its claim until it ends or waits again.
--use wake
local last_turns, now_us = {}, time[1] * 1000000 + time[2]

function lanes.next_turn(queue)
  local last = last_turns[queue] or number(redis.call("ZRANGE", key.turns .. queue, "-1", "-1", "WITHSCORES")[2])
  -- Format 1 timed them, and its workers pass over a turn that lies in the future.
  if not last_turns[queue] and last > now_us and use("records").are_format_1() then last = now_us end
  last_turns[queue] = math.max(0, last) + 1
  return string.format("%d", last_turns[queue])
end

function lanes.of(queue, task_key)
  return key.line .. queue .. " " .. task_key
end

-- Keys that wait for their rate are scored by when it opens. Gives turns to some whose time has come.
function lanes.unthrottle(queue)
  local open = redis.call("ZRANGEBYSCORE", key.throttled .. queue, "-inf", NOW, "LIMIT", 0, 250)
  if #open == 0 then return end
  local turns = {}
  for i, task_key in ipairs(open) do turns[2 * i - 1], turns[2 * i] = lanes.next_turn(queue), task_key end
  redis.call("ZADD", key.turns .. queue, "NX", unpack(turns))
  redis.call("ZREM", key.throttled .. queue, unpack(open))
end

function lanes.offer_turn(queue, task_key)
  redis.call("ZADD", key.turns .. queue, "NX", lanes.next_turn(queue), task_key)
  wake.for_tasks(queue, 1)
end

local joined_at = now_us

-- With `first_turn`, its key also goes ahead of the others.
function lanes.join(queue, task_key, entry, at_front, first_turn)
  redis.call(at_front and "LPUSH" or "RPUSH", lanes.of(queue, task_key), entry)
  joined_at = joined_at + 1
  redis.call("ZADD", key.keyed .. queue, string.format("%d", joined_at), entry)
  lanes.offer_turn(queue, task_key)
  if first_turn then redis.call("ZADD", key.turns .. queue, 0, task_key) end
end

-- Frees one slot for each item of `task_keys`.
function lanes.free_slots(queue, task_keys)
  local busy, idle, turns = key.busy .. queue, {}, {}
  for _, task_key in ipairs(task_keys) do
    if redis.call("HINCRBY", busy, task_key, "-1") <= 0 then idle[#idle + 1] = task_key end
    if redis.call("EXISTS", lanes.of(queue, task_key)) == 1 then
      turns[#turns + 1], turns[#turns + 2] = lanes.next_turn(queue), task_key
    end
  end
  if #idle > 0 then redis.call("HDEL", busy, unpack(idle)) end
  local offered = #turns > 0 and redis.call("ZADD", key.turns .. queue, "NX", unpack(turns)) or 0
  if offered > 0 then wake.for_tasks(queue, offered) end
end

function lanes.free_slot(task)
  if not task.slot then return end
  use("tasks").unset(task, "slot")
  lanes.free_slots(task.queue, {task.key})
end
