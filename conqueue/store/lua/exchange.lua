-- A child's one call: settle its outcomes, then claim from the first queue that has tasks.
-- Inputs: lease; call, a number that rises with each try; answered, the last call that the child
--   heard back from; holding, what it still runs; reports; wants, pairs of queue and count;
--   permitted, the queue for which it has permits; slept_on, queues whose wake-ups it no longer
--   needs; parked, if it was sent ahead to run at the next wake-up; stem.
-- Replies {"claimed", queue, entries, records, details, keys}, {"empty"}, or:
--   {"again", queue}    it only cleared stale entries or blocked keys
--   {"limited", queue}  the queue has tasks, and a limit that needs permits
--   {"busy", queue}     the next task must have a child to itself
--   {"unleased"}        the outcomes are recorded, but the lease is not live
--   {"repeated"}        this call or a later one has run
--use even_when_full, full, take_ready, ready
local call = string.format("%d", args.call)

-- The child missed a reply, or Redis lost a write: whatever it does not know that it holds
-- would otherwise stay claimed for as long as it lives.
local function hand_back_strays()
  for _, claim in ipairs(find_claims(args.lease .. "/")) do
    local known, kept = (args.holding[tostring(claim.number)] or "") .. MARK, {}
    for entry in each_entry(claim.entries) do
      if known:find(entry .. MARK, 1, true) then
        kept[#kept + 1] = entry
      else
        full().apply("hand_back", entry, claim)
      end
    end
    claim.entries = table.concat(kept)
    write_claim(claim)
  end
  tidy_up()
end

local function sleep_on(first, last)
  for i = first, last do redis.call("SADD", key.sleepers .. args.wants[i][1], args.lease) end
end

-- This child may have been woken for more than it can take, so it passes that on.
local function stop_sleeping(batch)
  for _, queue in ipairs(args.slept_on) do
    redis.call("SREM", key.sleepers .. queue, args.lease)
    local drained = queue == batch.queue and batch.room > 0
    if not drained and count_ready(queue) > 0 then wake(key.sleepers .. queue, 1) end
  end
end

local function claim(batch)
  local entries = table.concat(batch.entries)
  write_claim({
    name = args.lease .. "/" .. call, queue = batch.queue, started = NOW, entries = entries,
    flags = ((args.serial or batch.alone) and "s" or "-") .. (batch.crasher and "x" or "")
      .. (#batch.keys > 0 and "k" or "") .. (args.parked and not batch.alone and "p" or ""),
  })
  stop_sleeping(batch)
  return {"claimed", batch.queue, entries, batch.records, batch.details, batch.keys}
end

-- Keyed and unkeyed tasks take turns to go first.
local function fill(batch)
  local any_keys = redis.call("EXISTS", key.turns .. batch.queue) == 1
  local keys_first = any_keys and redis.call("HINCRBY", key.queue .. batch.queue, "turn", 1) % 2 == 0
  if keys_first then full().take_keyed(batch) end
  take_ready(batch)
  if any_keys and not keys_first then full().take_keyed(batch) end
end

-- Returns a reply, or nil if the queue has nothing to claim.
local function try_queue(queue, room)
  local rules = rules_of(queue)
  if rules.paused then return nil end
  if (rules.max_running or rules.rate) and queue ~= args.permitted then
    return count_ready(queue) > 0 and {"limited", queue}
  end
  -- A serial child would spend a key's rate on tasks that it may only hand back.
  local batch = new_batch(queue, args.serial and rules.rate_per_key and 1 or room)
  fill(batch)
  tidy_up() -- some may have expired
  if #batch.entries > 0 then return claim(batch) end
  return batch.looked and {batch.needs_idle and "busy" or "again", queue}
end

local last_call = tonumber(redis.call("HGET", key.calls, args.lease) or 0)
if args.call <= last_call then return {"repeated"} end
if args.reports[1] then
  --use settle
  settle()
end
if not redis.call("ZSCORE", key.leases, args.lease) then return {"unleased"} end
redis.call("HSET", key.calls, args.lease, call)
if last_call ~= args.answered then hand_back_strays() end

for i, want in ipairs(args.wants) do
  local reply = try_queue(want[1], want[2])
  if reply then
    -- With several shards a busy child, too, must hear of more urgent work.
    if tag then sleep_on(1, i - 1) end
    return reply
  end
end
sleep_on(1, #args.wants)
return {"empty"}
