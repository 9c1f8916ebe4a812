-- Gathers tasks into a batch from a queue that has keys, priorities or suspects. Within a priority it
-- takes one from each key whose turn it is, and goes round again.
--use batches, lanes, levels, records
local function running_cap(rules)
  return rules.ordered and 1 or rules.max_running_per_key or math.huge
end

local function take_slot(queue, task_key, entry)
  redis.call("ZREM", key.keyed .. queue, entry)
  redis.call("HINCRBY", key.busy .. queue, task_key, "1")
end

-- For an ordered key: the priority of the lane with its earliest task. A stale entry counts as that.
local function earliest_lane(queue, task_key, listed)
  local earliest, its_place = nil, math.huge
  for text in ("0 " .. listed):gmatch("%S+") do
    local priority = text ~= "0" and text or nil
    local head = redis.call("LINDEX", lanes.of(queue, task_key, priority), 0)
    local is_live = head and redis.call("HEXISTS", use("removed").counts_of(queue, task_key, priority), head) == 0
    local place = is_live and tonumber(redis.call("ZSCORE", key.keyed .. queue, head) or "") or -math.huge
    if head and place < its_place then earliest, its_place = priority, place end
  end
  return earliest
end

local function next_turn(queue, task_key, listed)
  local has_tasks, priority = lanes.most_urgent(queue, task_key, listed)
  return has_tasks and lanes.next_turn(queue, priority) or nil
end

-- Returns the score of the key's next turn, or nil if it leaves until something offers it one.
local function take_turn(batch, rules, task_key, running, listed)
  local queue, rate = batch.queue, rules.rate_per_key
  if running >= running_cap(rules) then return nil end
  local priority = listed and select(2, lanes.most_urgent(queue, task_key, listed)) or nil
  if priority ~= batch.priority and number(priority) < number(batch.priority) then
    return next_turn(queue, task_key, listed) -- its more urgent tasks were cancelled
  end
  if listed and rules.ordered then priority = earliest_lane(queue, task_key, listed) end
  local lane, log = lanes.of(queue, task_key, priority), rate and key.rate .. queue .. " " .. task_key
  if rate then
    local room, opens_at = use("limits").rate_room(log, rate)
    if room <= 0 then
      redis.call("ZADD", key.throttled .. queue, opens_at, task_key)
      return use("timers").set("wake " .. queue, opens_at)
    end
  end

  local entry = redis.call("LPOP", lane)
  if not entry then return nil end
  local record, joined = redis.call("HGET", key.tasks, entry), true
  if record and batches.stays_a_record(batch, entry, record) then
    take_slot(queue, task_key, entry)
    local notes, data = records.read(record)
    local start = notes.added .. notes.kind .. queue .. " " .. data
    notes.added, notes.kind, notes.queue, batch.has_keys = nil, nil, nil, true
    batches.push(batch, entry, start .. "\t" .. cjson.encode(notes))
  else
    local task = use("removed").resolve(entry, queue, task_key, priority) -- none if it was cancelled, or expired
    if task and not batches.fits(batch, task) then
      redis.call("LPUSH", lane, entry)
      return string.format("%d", (lanes.band(batch.priority)))
    end
    if task then take_slot(queue, task_key, entry) end
    joined = task and batches.admit(batch, task)
    listed = redis.call("HGET", key.lane_levels .. queue, task_key) -- an ending may have added to them
  end
  if joined and rate then use("limits").log_claims(log, rate, 1) end
  return next_turn(queue, task_key, lanes.drop_if_empty(queue, task_key, priority, listed))
end

local function take_keyed_tasks(batch)
  local queue, turns = batch.queue, key.turns .. batch.queue
  local _, band_end = lanes.band(batch.priority)
  while batch.room > 0 and batches.steps_left(batch) > 0 do
    local due = redis.call("ZRANGEBYSCORE", turns, "-inf", band_end, "LIMIT", 0, math.min(batch.room, batches.steps_left(batch)))
    if #due == 0 then return end
    batch.looked = true
    local running = redis.call("HMGET", key.busy .. queue, unpack(due))
    local held = redis.call("HMGET", key.held .. queue, unpack(due))
    local listed = redis.call("HMGET", key.lane_levels .. queue, unpack(due))
    local staying, leaving = {}, {}
    for i, task_key in ipairs(due) do
      if batch.room == 0 then break end
      batch.steps = batch.steps + 1
      local turn = not held[i] and take_turn(batch, batch.rules, task_key, number(running[i]), listed[i])
      if turn then
        staying[#staying + 1], staying[#staying + 2] = turn, task_key
      else
        leaving[#leaving + 1] = task_key
      end
    end
    if #staying > 0 then redis.call("ZADD", turns, unpack(staying)) end
    if #leaving > 0 then redis.call("ZREM", turns, unpack(leaving)) end
  end
end

-- As a number; nil if nothing is ready.
local function first_priority(queue)
  local level = redis.call("ZRANGE", key.levels .. queue, 0, 0)[1]
  local turn = redis.call("ZRANGE", key.turns .. queue, 0, 0, "WITHSCORES")[2]
  local first = math.max(tonumber(level or "") or -math.huge, turn and lanes.priority_at(tonumber(turn)) or -math.huge)
  if first < 0 and (use("lists").call("LLEN", key.ready .. queue) or 0) > 0 then return 0 end
  return first > -math.huge and first or nil
end

-- Suspects come first, in a batch of their own. Within a priority, keyed and unkeyed tasks take
-- turns to go next.
function take_keyed.with_suspects(batch, take_ready)
  local queue = batch.queue
  if args.takes ~= "fresh" and redis.call("EXISTS", key.suspects .. queue) == 1 then use("take_suspects").into(batch) end
  batch.has_suspects = batch.entries
  if batch.has_suspects or args.takes == "suspects" or (batch.crowd and not args.crowded_out) then return end
  local keys_first = redis.call("HINCRBY", key.queue .. queue, "turn", 1) % 2 == 0
  lanes.unthrottle(queue)
  while batch.room > 0 and batches.steps_left(batch) > 0 do
    local first = first_priority(queue)
    if not first then return end
    batch.priority = first ~= 0 and string.format("%d", first) or nil
    batch.list = levels.list(queue, batch.priority)
    if keys_first then take_keyed_tasks(batch) end
    take_ready(batch)
    levels.drop_if_empty(queue, batch.priority)
    if not keys_first then take_keyed_tasks(batch) end
    batch.steps = batch.steps + 1
  end
end
