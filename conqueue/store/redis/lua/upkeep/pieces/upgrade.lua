-- Takes a shard from format 1 to format 2, for upkeep.lua. Each step is one script, so a kill at any
-- point loses nothing. Format 2 reads all that format 1 wrote, so no task is touched. But a worker of
-- format 1 would misread notes, so those workers must be gone first, and are then shut out.
--use leases

-- Returns nil once it is done, and until then how many leases of format 1 are live.
function upgrade.to_format_2(may_reap)
  local live = redis.call("ZCOUNT", key.leases, "(" .. NOW, "+inf")
  if live == 0 and may_reap then leases.reap(redis.call("ZRANGE", key.leases, 0, 49)) end
  if redis.call("EXISTS", key.leases) == 1 then return live end

  -- One that was only frozen or cut off may still be connected. Its scripts start with these two
  -- hashes, and now fail before they write.
  for _, hash in ipairs({key.format_1_calls, key.format_1_workers}) do redis.call("SET", hash, "Upgrade conqueue.") end
  redis.call("ZUNIONSTORE", key.unswept, 1, key.queues)
  redis.call("HSET", key.meta, "format", 2)
end

-- Format 1 left entries of cancelled tasks in long lists, and did not count them as removed.lua does.
-- They are gone once each of its queues has been seen empty.
function upgrade.note_swept_queues()
  for _, queue in ipairs(redis.call("ZRANGE", key.unswept, 0, 99)) do
    if redis.call("EXISTS", key.ready .. queue, key.turns .. queue, key.keyed .. queue) == 0 then
      redis.call("ZREM", key.unswept, queue)
    end
  end
  if redis.call("EXISTS", key.unswept) == 0 then redis.call("HSET", key.meta, "counts_removed", 1) end
end
