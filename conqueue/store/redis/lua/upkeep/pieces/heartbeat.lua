-- Extends the leases in args.leases that exist, by args.lease_ms, and notes that a worker got through.
-- After an outage every lease looks dead, so living workers get a moment to renew theirs.
-- Returns whether that moment is over.
function heartbeat.extend_leases()
  local QUIET_MS = 3000
  local expiry, items = string.format("%d", now + args.lease_ms), {}
  for i, lease in ipairs({args.worker, unpack(args.leases)}) do items[2 * i - 1], items[2 * i] = expiry, lease end
  redis.call("ZADD", key.leases, "XX", unpack(items))

  local found = redis.call("HMGET", key.meta, "upkeep", "quiet_until")
  local quiet_until = math.min(found[2] or 0, now + QUIET_MS) -- the clock may have stepped back
  if now - (found[1] or 0) > math.min(1500, args.lease_ms / 2) then quiet_until = now + QUIET_MS end
  redis.call("HSET", key.meta, "upkeep", NOW, "quiet_until", string.format("%d", quiet_until))
  return now >= quiet_until
end
