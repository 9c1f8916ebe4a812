--use outcomes, permits
-- Ends a lease. With a `death`, its tasks may be to blame: that has the error, and what
-- suspects.lua needs. Returns how many tasks it held.
local function verb_for(claim, death)
  if death and death.error then return "suspect" end
  -- The supervisor has settled whatever a serial child had started.
  return claim.flags:find("s") and "hand_back" or "interrupt"
end

local function release(lease, death)
  local claims, lists, count = find_claims(lease .. "/"), {}, 0
  for i, claim in ipairs(claims) do
    lists[i] = {}
    for entry in each_entry(claim.entries) do lists[i][#lists[i] + 1] = entry end
    count = count + #lists[i]
  end
  for i, claim in ipairs(claims) do
    local own = death and {
      error = death.error, crowd = death.crowd, only = death.only and not claim.flags:find("p"),
      company = claim.flags:find("s") and #lists[i] or math.max(count, death.running or 0),
    }
    if own and claim.flags:find("p") then own.company = math.max(2, own.company) end
    for _, entry in ipairs(lists[i]) do apply(verb_for(claim, own), entry, claim, 0, own) end
    shrink_claim(claim, lists[i], {})
  end

  for _, name in ipairs(cjson.decode(redis.call("HGET", key.served, lease) or "[]")) do
    redis.call("SREM", key.sleepers .. name, lease)
    drop_permits(name, lease)
  end
  for _, queue in ipairs(redis.call("SMEMBERS", key.permitted .. lease)) do drop_permits(queue, lease) end
  redis.call("ZREM", key.leases, lease)
  redis.call("DEL", key.doorbell .. lease, key.permitted .. lease)
  for _, hash in ipairs({key.calls, key.served}) do redis.call("HDEL", hash, lease) end
  if redis.call("HDEL", key.workers, lease) == 1 then redis.call("HINCRBY", key.meta, "departures", 1) end
  return_to_front()
  return count
end
