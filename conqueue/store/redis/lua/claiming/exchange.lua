-- A child's one call: settle its outcomes, then claim from the first queue that has tasks.
-- Inputs:
--   lease, stem   its lease, and the start of ids for raw pushes
--   call          a number that rises with each try; answered, the last that the child heard back from
--   reports       its outcomes; stopping, if they cannot wait for room; holding, what it has not reported
--   wants         each {queue, count, its roster if any} or {roster, count, counts by queue, queues to skip}
--   serial        whether it runs one task at a time; quick, whether its tasks take milliseconds
--   takes         as in queues.lua, with what take_suspects.lua needs; crowded_out, if it got no place
--   permitted     the queue for which it has permits
--   awake         if it wants no wake-ups; slept_on, what it no longer needs them for
--   parked        if it was sent ahead, to run at the next wake-up
-- Replies {"claimed", queue, entries, records, details, keys}, {"empty"}, or:
--   {"again", queue}           it only cleared stale entries or blocked keys
--   {"limited", queue}         the queue has tasks, and a limit that needs permits
--   {"crowded", queue, crowd}  a suspect needs a place in a crowd of that size
--   {"unleased"}               the outcomes are recorded, but the lease is not live
--   {"full"}                   Redis has no room for the outcomes, and nothing was done
--   {"repeated"}               this call or a later one has run
--use even_when_full, claims, cleanup, layout, queues, rosters, take_ready, wake
local call = string.format("%d", args.call)

-- The child missed a reply, or Redis lost a write: whatever it does not know that it holds
-- would otherwise stay claimed for as long as it lives.
local function hand_back_strays()
  for _, claim in ipairs(claims.find(args.lease .. "/")) do
    local known, kept, gone = {entries = args.holding[tostring(claim.number)] or ""}, {}, {}
    for entry in layout.each_entry(claim.entries) do
      if claims.holds(known, entry) then
        kept[#kept + 1] = entry
      else
        gone[#gone + 1] = entry
        use("outcomes").apply("hand_back", entry, claim)
      end
    end
    claims.shrink(claim, gone, kept)
  end
  cleanup.run()
end

local function sleep_on(count)
  for i = 1, args.awake and 0 or count do redis.call("SADD", key.sleepers .. args.wants[i][1], args.lease) end
end

-- This child may have been woken for more than it can take, so it passes that on.
local function stop_sleeping(batch)
  for _, name in ipairs(args.slept_on) do
    redis.call("SREM", key.sleepers .. name, args.lease)
    local drained = batch.room > 0 and not batch.has_suspects
    local more
    if rosters.is_roster(name) then
      more = rosters.count_ready(name) > (batch.roster and drained and 1 or 0)
    else
      more = not (name == batch.queue and drained) and queues.count_ready(name, args.takes) > 0
    end
    if more then wake.children(key.sleepers .. name, 1) end
  end
end

local function claim(batch)
  local entries = table.concat(batch.entries)
  local flags = (args.serial and "s" or "-") .. (#batch.keys > 0 and "k" or "")
    .. (args.parked and not batch.has_suspects and "p" or "")
  local new = {name = args.lease .. "/" .. call, queue = batch.queue, started = NOW, flags = flags, entries = entries}
  claims.open(new, batch.entries, args.quick)
  stop_sleeping(batch)
  return {"claimed", batch.queue, entries, batch.records, batch.details, batch.keys}
end

local function fill(batch)
  local queue = batch.queue
  local turns = key.turns .. queue
  if args.takes ~= "suspects" and redis.call("EXISTS", turns, key.throttled .. queue, key.suspects .. queue) == 0 then
    return take_ready.into(batch)
  end
  if args.takes ~= "fresh" then use("take_suspects").into(batch) end
  batch.has_suspects = #batch.entries > 0
  if batch.has_suspects or args.takes == "suspects" or (batch.crowd and not args.crowded_out) then return end

  -- Keyed and unkeyed tasks take turns to go first.
  local keys_first = redis.call("HINCRBY", key.queue .. queue, "turn", 1) % 2 == 0
  if keys_first then use("take_keyed").into(batch) end
  take_ready.into(batch)
  if not keys_first then use("take_keyed").into(batch) end
end

-- Returns a reply, or nil if the queue has nothing to claim.
local function try_queue(queue, room, roster)
  local rules = queues.rules(queue)
  if rules.closed then return nil end
  if (rules.max_running or rules.rate) and queue ~= args.permitted then
    return queues.count_ready(queue, args.takes) > 0 and {"limited", queue}
  end
  -- A serial child would spend a key's rate on tasks that it may only hand back.
  room = args.serial and rules.rate_per_key and 1 or room
  -- Small batches keep a full Redis's overdraft small.
  local batch = take_ready.new_batch(queue, even_when_full.is_full and math.min(room, 16) or room)
  batch.roster = roster
  fill(batch)
  cleanup.run() -- some may have expired
  if #batch.entries > 0 then
    if roster then rosters.charge_share(roster, queue, #batch.entries) end
    return claim(batch)
  end
  if batch.crowd and not args.crowded_out then return {"crowded", queue, batch.crowd} end
  return batch.looked and {"again", queue}
end

local function try_roster(roster, room, sizes, passed_over)
  local listed, passed, skip = key.roster .. roster, 0, {}
  for _, queue in ipairs(passed_over) do skip[queue] = true end
  for _ = 1, 250 + #passed_over do
    local queue = redis.call("ZRANGE", listed, passed, passed)[1]
    if not queue or queue == "" then return nil end
    if skip[queue] then
      passed = passed + 1
    elseif queues.rules(queue).closed
      or (queues.rules(queue).max_running and use("limits").waits_for_a_permit(queue)) then
      rosters.set_aside(roster, queue)
    else
      local reply = try_queue(queue, sizes[queue] or room, roster)
      if reply then return reply end
      redis.call("ZREM", listed, queue)
    end
  end
  return {"again", roster}
end

local last_call = tonumber(redis.call("HGET", key.calls, args.lease) or 0)
if args.call <= last_call then return {"repeated"} end
if args.reports[1] then
  local reports = use("settling").read_reports()
  if even_when_full.is_full and not use("overdraft").allows(reports, args.stopping) then return {"full"} end
  use("settling").record(reports)
end
if not redis.call("ZSCORE", key.leases, args.lease) then return {"unleased"} end
redis.call("HSET", key.calls, args.lease, call)
if last_call ~= args.answered then hand_back_strays() end

for i, want in ipairs(args.wants) do
  local reply = (rosters.is_roster(want[1]) and try_roster or try_queue)(unpack(want))
  if reply then
    -- With several shards a busy child, too, must hear of more urgent work.
    if tag then sleep_on(i - 1) end
    return reply
  end
end
sleep_on(#args.wants)
return {"empty"}
