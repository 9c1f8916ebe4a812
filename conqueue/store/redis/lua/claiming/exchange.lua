-- A child's one call: settle its outcomes, then claim from the first queue that has tasks.
-- It runs for every slow task, so what only some calls need is in pieces that load when used.
-- Inputs:
--   lease, stem   its lease, and the start of ids for raw pushes
--   call          a number that rises with each try; answered, the last that the child heard back from
--   reports       its outcomes; stopping, if they cannot wait for room; holding, what it has not reported
--   wants         each {queue, count, its roster if any} or {roster, count, counts by queue, queues to skip}
--   serial        whether it runs one task at a time; quick, whether its tasks take milliseconds
--   takes         as in ready.lua, with what take_suspects.lua needs; crowded_out, if it got no place
--   batched       by queue, the size and the wait in ms of its batch handler
--   permitted     on a Cluster, the queue for which it has permits
--   awake         if it wants no wake-ups; slept_on, what it no longer needs them for
--   parked        if it was sent ahead, to run at the next wake-up
--   one_for_one   if that piece may be able to do it all
-- Replies {"claimed", the claim as claims.lua stores it, records}, {"empty"}, or:
--   {"again", queue}           it only cleared stale entries or blocked keys
--   {"limited", queue}         on a Cluster: the queue has tasks, and a limit that needs permits
--   {"crowded", queue, crowd}  a suspect needs a place in a crowd of that size
--   {"unleased"}               the outcomes are recorded, but the lease is not live
--   {"full"}                   Redis has no room for the outcomes, and nothing was done
--   {"repeated"}               nothing was done: this call or a later one has run, or it must say more (reports.py)
--first one_for_one
--use claims, queues
local MAX_CLAIM = 1400
local last_call = tonumber(redis.call("HGET", key.calls, args.lease)) -- nil if the lease is not live
local has_strays = last_call and last_call ~= args.answered
if args.call <= (last_call or 0) or (has_strays and not args.holding) then return {"repeated"} end
for _, report in ipairs(args.reports or {}) do
  report.held = claims.get(report.claim)
  local has_shrunk = report.whole and report.held and #report.held.text - report.held.at + 1 ~= report.count * ENTRY_BYTES
  if has_shrunk or (report.blob and redis.call("EXISTS", key.blob .. report.blob) == 0) then return {"repeated"} end
end

-- The first write also tells whether Redis is full.
local call = string.format("%d", args.call)
local is_full = not (last_call and redis.pcall("HSET", key.calls, args.lease, call) == 0) and use("even_when_full").is_full

-- The usual claim, from a queue with no keys, priorities or suspects, is these two commands.
local function take_ready(batch)
  local items = batch.room > 0 and redis.pcall("LPOP", batch.list, string.format("%d", batch.room))
  if not items or items.err then return end -- upkeep tells of a key that is no list
  local found, as_they_are = redis.call("HMGET", key.tasks, unpack(items)), not (batch.entries or batch.rules.inspects)
  batch.looked = true
  for i = 1, #items do as_they_are = as_they_are and found[i] end
  if not as_they_are then return use("take_mixed").into(batch, items, found) end
  batch.entries, batch.records, batch.room = items, found, batch.room - #items
end

-- Returns a reply, or nil if the queue has nothing to claim.
local function try_queue(queue, room, roster)
  local rules = queues.rules(queue)
  local is_limited = rules.max_running or rules.rate
  local call_size = args.batched and args.batched[queue] and use("gathering").size_if_ready(queue, unpack(args.batched[queue]))
  if rules.closed or call_size == 0 then return nil end
  if tag and is_limited and queue ~= args.permitted then
    return use("ready").count(queue, args.takes) > 0 and {"limited", queue}
  end
  if call_size then
    room = (rules.slots or 1) <= 0 and 0 or queue == args.permitted and room or call_size
  else
    -- A serial child would spend a limit on tasks that it may only hand back.
    room = math.min(args.serial and (is_limited or rules.rate_per_key) and 1 or room, rules.slots or room)
  end
  room = math.min(room, is_full and 16 or MAX_CLAIM) -- small batches keep a full Redis's overdraft small
  if rules.rate and not tag then room = math.min(room, use("limits").room_or_close(queue)) end
  if room <= 0 then return nil end

  local batch = {
    queue = queue, list = key.ready .. queue, rules = rules, room = room, roster = roster, is_call = call_size,
    steps = 0, looked = false, entries = nil, records = nil,
  }
  local turns, throttled, suspects = key.turns .. queue, key.throttled .. queue, key.suspects .. queue
  if args.takes ~= "suspects" and redis.call("EXISTS", turns, throttled, suspects, key.levels .. queue) == 0 then
    take_ready(batch)
  else
    use("take_keyed").with_suspects(batch, take_ready)
  end
  if not batch.entries then
    if batch.crowd and not args.crowded_out then return {"crowded", queue, batch.crowd} end
    return batch.looked and {"again", queue}
  end
  local text = claims.open(args.lease .. "/" .. call, batch)
  if call_size then use("gathering").start_afresh(queue) end
  if roster then use("rosters").charge_share(roster, queue, #batch.entries) end
  if rules.rate and not tag then use("limits").log_claims(key.rate .. queue, rules.rate, #batch.entries) end
  if args.slept_on then use("sleepers").leave(batch) end
  return {"claimed", text, batch.records}
end

if args.reports and not use("settling").record(is_full, args.stopping) then return {"full"} end
if is_full and last_call then redis.call("HSET", key.calls, args.lease, call) end
if has_strays then use("leases").hand_back_strays() end
local reply, passed = not last_call and {"unleased"}, 0
while not reply and args.wants[passed + 1] do
  local want = args.wants[passed + 1]
  if want[4] then reply = use("rosters").try(try_queue, unpack(want)) else reply = try_queue(want[1], want[2], want[3]) end
  passed = passed + (reply and 0 or 1)
end
-- With several shards a busy child, too, must hear of more urgent work.
if passed > 0 and (tag or not reply) then use("sleepers").join(passed) end
if loaded.batches then use("settling").clean_up() end -- some may have ended as they were taken
claims.write_running()
return reply or {"empty"}
