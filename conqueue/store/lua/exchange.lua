-- A child's one call: settle its outcomes, then claim from the first queue that has tasks.
-- Inputs: lease; call, a number that rises with each try; answered, the last call that the child
--   heard back from; holding, what it still runs; reports; wants, pairs of queue and count;
--   slept_on, queues whose wake-ups it no longer needs; stem.
-- Replies {"claimed", queue, entries, records, details}, {"empty"}, {"again", queue} if it only
--   cleared stale entries, {"unleased"}, or {"repeated"} if this call or a later one has run.
--use even_when_full, inputs, settle, batch, ready, dependencies

-- The child missed a reply, or Redis lost a write: whatever it does not know that it holds
-- would otherwise stay claimed for as long as it lives.
local function hand_back_strays()
  for _, claim in ipairs(find_claims(args.lease .. "/")) do
    local known, kept = (args.holding[tostring(claim.number)] or "") .. MARK, {}
    for entry in each_entry(claim.entries) do
      if known:find(entry .. MARK, 1, true) then
        kept[#kept + 1] = entry
      else
        apply("hand_back", entry, claim)
      end
    end
    claim.entries = table.concat(kept)
    write_claim(claim)
  end
  return_to_front()
  follow_up()
end

local function sleep_on(first, last)
  for i = first, last do redis.call("SADD", key.sleepers .. args.wants[i][1], args.lease) end
end

-- This child may have been woken for more than it can take, so it passes that on.
local function stop_sleeping()
  for _, queue in ipairs(args.slept_on) do
    redis.call("SREM", key.sleepers .. queue, args.lease)
    if count_ready(queue) > 0 then wake(key.sleepers .. queue, 1) end
  end
end

local function claim(batch)
  local entries = table.concat(batch.entries)
  write_claim({
    name = args.lease .. "/" .. args.call, queue = batch.queue, started = now, entries = entries,
    flags = "s" .. (batch.crasher and "x" or ""),
  })
  stop_sleeping()
  return {"claimed", batch.queue, entries, batch.records, batch.details}
end

local last_call = number(redis.call("HGET", key.calls, args.lease))
if args.call <= last_call then return {"repeated"} end
settle()
follow_up()
if not redis.call("ZSCORE", key.leases, args.lease) then return {"unleased"} end
redis.call("HSET", key.calls, args.lease, args.call)
if last_call ~= args.answered then hand_back_strays() end

for i, want in ipairs(args.wants) do
  local batch = new_batch(want[1], want[2])
  if not is_paused(batch.queue) then take_ready(batch) end
  if batch.looked then
    follow_up() -- some may have expired
    -- With several shards a busy child, too, must hear of more urgent work.
    if tag then sleep_on(1, i - 1) end
    return #batch.entries > 0 and claim(batch) or {"again", batch.queue}
  end
end
sleep_on(1, #args.wants)
return {"empty"}
