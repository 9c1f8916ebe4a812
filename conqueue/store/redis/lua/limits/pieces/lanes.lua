-- Each key of a queue has a list of its own for each priority, a *lane*. The keys that may run are in
-- a sorted set, in the order of their turns. A key that is blocked is not in it, so a claim never
-- looks at its tasks. Turns are counted and not timed, because Redis's clock can step back.
-- A keyed task holds one of its key's slots from its claim until it ends or waits again.
--
-- Each priority has a *band* of scores in that set, and a key's turn is in that of its most urgent
-- lane. A hash lists, by key, the priorities other than 0 of its lanes, as "10 5 -3 ".
--use wake
local BAND, BELOW_ZERO = 2 ^ 44, 4e15 -- band 0 is wide, since format 1 scored turns in microseconds
local last_turns, last_places = {}, {}

-- Returns its first score, and as ZRANGE takes it, its end.
function lanes.band(priority)
  if not priority then return 0, "(4000000000000000" end
  local start = -priority * BAND + (tonumber(priority) < 0 and BELOW_ZERO or 0)
  return start, string.format("(%d", start + BAND)
end

-- As a number.
function lanes.priority_at(score)
  return score < 0 and math.ceil(-score / BAND) or -math.floor(math.max(0, score - BELOW_ZERO) / BAND)
end

function lanes.next_turn(queue, priority)
  local name = priority and queue .. " " .. priority or queue
  if not last_turns[name] then
    local start, band_end = lanes.band(priority)
    local last = redis.call("ZRANGE", key.turns .. queue, band_end, "-inf", "BYSCORE", "REV", "LIMIT", "0", "1", "WITHSCORES")[2]
    last_turns[name] = math.max(start, tonumber(last or start))
    -- Format 1 timed them, and its workers pass over a turn that lies in the future.
    if last_turns[name] > now * 1000 and use("records").are_format_1() then last_turns[name] = now * 1000 end
  end
  last_turns[name] = last_turns[name] + 1
  return string.format("%d", last_turns[name])
end

function lanes.of(queue, task_key, priority)
  return key.line .. queue .. (priority and "#" .. priority or "") .. " " .. task_key
end

-- Returns whether the key has tasks, and the priority of the most urgent. `listed` is from the hash.
function lanes.most_urgent(queue, task_key, listed)
  local first = listed and listed:match("%S+") or nil
  if first and tonumber(first) > 0 then return true, first end
  if redis.call("EXISTS", lanes.of(queue, task_key)) == 1 then return true end
  return first ~= nil, first
end

local function list_priority(queue, task_key, priority)
  local listed, before = redis.call("HGET", key.lane_levels .. queue, task_key) or "", 0
  for other, ends in listed:gmatch("(%S+)() ") do
    if other == priority then return end
    if other - priority < 0 then break end
    before = ends
  end
  redis.call("HSET", key.lane_levels .. queue, task_key, listed:sub(1, before) .. priority .. " " .. listed:sub(before + 1))
end

-- Whoever takes entries out of a lane calls this. Returns what the hash now lists.
function lanes.drop_if_empty(queue, task_key, priority, listed)
  if not (priority and listed) or redis.call("EXISTS", lanes.of(queue, task_key, priority)) == 1 then return listed end
  listed = listed:gsub("(%S+) ", {[priority] = ""})
  if listed ~= "" then
    redis.call("HSET", key.lane_levels .. queue, task_key, listed)
    return listed
  end
  redis.call("HDEL", key.lane_levels .. queue, task_key)
end

-- Gives a turn to those that have tasks, unless they have an earlier one. Returns how many had none.
local function give_turns(queue, task_keys)
  local turns = {}
  for i, listed in ipairs(redis.call("HMGET", key.lane_levels .. queue, unpack(task_keys))) do
    local has_tasks, priority = lanes.most_urgent(queue, task_keys[i], listed)
    if has_tasks then turns[#turns + 1], turns[#turns + 2] = lanes.next_turn(queue, priority), task_keys[i] end
  end
  return turns[1] and redis.call("ZADD", key.turns .. queue, "LT", unpack(turns)) or 0
end

-- Keys that wait for their rate are scored by when it opens. Gives turns to some whose time has come.
function lanes.unthrottle(queue)
  local open = redis.call("ZRANGEBYSCORE", key.throttled .. queue, "-inf", NOW, "LIMIT", 0, 250)
  if #open == 0 then return end
  give_turns(queue, open)
  redis.call("ZREM", key.throttled .. queue, unpack(open))
end

function lanes.offer_turns(queue, task_keys)
  local offered = give_turns(queue, task_keys)
  if offered > 0 then wake.for_tasks(queue, offered) end
end

-- All of a queue's keyed tasks are also in one sorted set. It tells which of a key's lanes is first.
local function next_place(queue, at_front)
  local name, index = at_front and queue .. " front" or queue, at_front and "0" or "-1"
  local last = last_places[name] or number(redis.call("ZRANGE", key.keyed .. queue, index, index, "WITHSCORES")[2])
  last_places[name] = at_front and math.min(last, 0) - 1 or math.max(last, 0) + 1
  return string.format("%d", last_places[name])
end

-- `task` has its queue, key, priority and front. With that, its key also goes ahead of the others.
function lanes.join(task, entry, at_front)
  local queue, priority = task.queue, task.priority
  local length = redis.call(at_front and "LPUSH" or "RPUSH", lanes.of(queue, task.key, priority), entry)
  if priority and length == 1 then list_priority(queue, task.key, priority) end
  redis.call("ZADD", key.keyed .. queue, next_place(queue, at_front), entry)
  local turn = task.front and string.format("%d", (lanes.band(priority))) or lanes.next_turn(queue, priority)
  redis.call("ZADD", key.turns .. queue, "LT", turn, task.key)
  wake.for_tasks(queue, 1)
end

-- Frees one slot for each item of `task_keys`.
function lanes.free_slots(queue, task_keys)
  local busy, idle = key.busy .. queue, {}
  for _, task_key in ipairs(task_keys) do
    if redis.call("HINCRBY", busy, task_key, "-1") <= 0 then idle[#idle + 1] = task_key end
  end
  if #idle > 0 then redis.call("HDEL", busy, unpack(idle)) end
  lanes.offer_turns(queue, task_keys)
end

function lanes.free_slot(task)
  if not task.slot then return end
  use("tasks").unset(task, "slot")
  lanes.free_slots(task.queue, {task.key})
end
