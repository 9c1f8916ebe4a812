--use outcomes, permits
-- Ends a lease. With a `death` (an error), its tasks may be to blame; without, they are not.
local function release(lease, death)
  for _, claim in ipairs(find_claims(lease .. "/")) do
    local alone = claim.flags:find("s") and not claim.flags:find("p")
      and not claim.entries:find(MARK, 2, true)
    local verb = not death and "hand_back" or alone and "crash" or "suspect"
    for entry in each_entry(claim.entries) do apply(verb, entry, claim, 0, death) end
    redis.call("HDEL", key.claims, claim.name)
  end
  for _, queue in ipairs(cjson.decode(redis.call("HGET", key.served, lease) or "[]")) do
    redis.call("SREM", key.sleepers .. queue, lease)
    drop_permits(queue, lease)
  end
  redis.call("ZREM", key.leases, lease)
  redis.call("DEL", key.doorbell .. lease)
  for _, hash in ipairs({key.calls, key.served}) do redis.call("HDEL", hash, lease) end
  if redis.call("HDEL", key.workers, lease) == 1 then redis.call("HINCRBY", key.meta, "departures", 1) end
  return_to_front()
end
