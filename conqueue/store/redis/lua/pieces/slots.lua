--use task, turns, wake
-- A keyed task holds one of its key's slots from its claim until it ends or waits again.
local function offer_turn(queue, task_key)
  redis.call("ZADD", key.turns .. queue, "NX", next_turn(queue), task_key)
  wake_for_tasks(queue, 1)
end

local joined_at = time[1] * 1000000 + time[2]

local function join_line(queue, task_key, entry, at_front)
  redis.call(at_front and "LPUSH" or "RPUSH", line_of(queue, task_key), entry)
  joined_at = joined_at + 1
  redis.call("ZADD", key.keyed .. queue, string.format("%d", joined_at), entry)
  offer_turn(queue, task_key)
end

-- Frees one slot for each item of `task_keys`.
local function free_slots(queue, task_keys)
  local busy, idle, turns = key.busy .. queue, {}, {}
  for _, task_key in ipairs(task_keys) do
    if redis.call("HINCRBY", busy, task_key, "-1") <= 0 then idle[#idle + 1] = task_key end
    if redis.call("EXISTS", line_of(queue, task_key)) == 1 then
      turns[#turns + 1], turns[#turns + 2] = next_turn(queue), task_key
    end
  end
  if #idle > 0 then redis.call("HDEL", busy, unpack(idle)) end
  local offered = #turns > 0 and redis.call("ZADD", key.turns .. queue, "NX", unpack(turns)) or 0
  if offered > 0 then wake_for_tasks(queue, offered) end
end

local function free_slot(task)
  if not task.slot then return end
  unset(task, "slot")
  free_slots(task.queue, {task.key})
end
