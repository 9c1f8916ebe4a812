-- Gathers keyed tasks into a batch: one from each key whose turn it is, and round again.
--use batches, lanes, records
local function running_cap(rules)
  return rules.ordered and 1 or rules.max_running_per_key or math.huge
end

local function take_slot(queue, task_key, entry)
  redis.call("ZREM", key.keyed .. queue, entry)
  redis.call("HINCRBY", key.busy .. queue, task_key, "1")
end

-- Returns the score of the key's next turn, or nil if it leaves until something offers it one.
local function take_turn(batch, rules, task_key, running)
  local queue, rate = batch.queue, rules.rate_per_key
  if running >= running_cap(rules) then return nil end
  local lane, log = lanes.of(queue, task_key), rate and key.rate .. queue .. " " .. task_key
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
    local task = use("removed").resolve(entry, queue, task_key)
    if not task then
      return lanes.next_turn(queue) -- it was cancelled, or it expired
    elseif not batches.fits(batch, task) then
      redis.call("LPUSH", lane, entry)
      return 0
    end
    take_slot(queue, task_key, entry)
    joined = batches.admit(batch, task)
  end
  if joined and rate then use("limits").log_claims(log, rate, 1) end
  return redis.call("EXISTS", lane) == 1 and lanes.next_turn(queue) or nil
end

local function take_keyed_tasks(batch)
  local queue, turns = batch.queue, key.turns .. batch.queue
  lanes.unthrottle(queue)
  batch.steps = batch.steps or 0
  while batch.room > 0 and batch.steps < batches.MAX_STEPS do
    local count = math.min(batch.room, batches.MAX_STEPS - batch.steps)
    local due = redis.call("ZRANGE", turns, 0, count - 1)
    if #due == 0 then return end
    batch.looked = true
    local running = redis.call("HMGET", key.busy .. queue, unpack(due))
    local held = redis.call("HMGET", key.held .. queue, unpack(due))
    local staying, leaving = {}, {}
    for i, task_key in ipairs(due) do
      if batch.room == 0 then break end
      batch.steps = batch.steps + 1
      local turn = not held[i] and take_turn(batch, batch.rules, task_key, number(running[i]))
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

-- Suspects come first, in a batch of their own. Keyed and unkeyed tasks take turns to go next.
function take_keyed.with_suspects(batch, take_ready)
  if args.takes ~= "fresh" and redis.call("EXISTS", key.suspects .. batch.queue) == 1 then use("take_suspects").into(batch) end
  batch.has_suspects = batch.entries
  if batch.has_suspects or args.takes == "suspects" or (batch.crowd and not args.crowded_out) then return end
  local keys_first = redis.call("HINCRBY", key.queue .. batch.queue, "turn", 1) % 2 == 0
  if keys_first then take_keyed_tasks(batch) end
  take_ready(batch)
  if not keys_first then take_keyed_tasks(batch) end
end
