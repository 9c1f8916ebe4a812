-- Holds back the tasks of a batch handler's queue until they fill a call, or the oldest has waited
-- long enough. That time is kept, since a raw push has none, and an add can go ahead of the oldest.
--use backlog, queues, timers
function gathering.start_afresh(queue)
  redis.call("HDEL", key.queue .. queue, "gather_until")
end

-- Returns 0 while they must wait. A timer or an add then wakes a child.
function gathering.size_if_ready(queue, size, wait_ms)
  if wait_ms == 0 or (args.takes ~= "fresh" and redis.call("EXISTS", key.suspects .. queue) == 1) then return size end
  local keyed = queues.rules(queue).ordered and key.turns or key.keyed -- a call holds one task of an ordered key
  local count = backlog.count_unkeyed(queue) + redis.call("ZCARD", keyed .. queue)
  if count == 0 then gathering.start_afresh(queue) end
  if count == 0 or count >= size then return size end
  local kept = redis.call("HGET", key.queue .. queue, "gather_until")
  local due = math.min(now + wait_ms, tonumber(kept or now + wait_ms - backlog.longest_wait_ms(queue)))
  if due <= now then return size end
  redis.call("HSET", key.queue .. queue, "gather_until", string.format("%d", due))
  timers.set("wake " .. queue, due)
  return 0
end
