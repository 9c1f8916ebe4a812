-- Finds claims, by their lease or by a task that they hold. claims.lua says how they are indexed.
--use claims, records

-- Every claim in the shard whose name starts with `start`, oldest first within a lease.
function holders.find(start)
  local found = {}
  for _, name in ipairs(redis.call("HKEYS", key.claims)) do
    if name:sub(1, #start) == start then found[#found + 1] = claims.get(name) end
  end
  table.sort(found, function(one, other) return tonumber(one.number) < tonumber(other.number) end)
  return found
end

function holders.holds(claim, entry)
  return claim and (claim.text:sub(-#entry) == entry or claim.text:find(entry .. MARK, 1, true))
end

function holders.of(entry)
  local indexed = redis.call("HGET", key.claimed, entry)
  local names = indexed and {indexed}
    or records.are_format_1() and redis.call("HKEYS", key.claims) or redis.call("SMEMBERS", key.batches)
  for _, name in ipairs(names) do
    local claim = claims.get(name)
    if holders.holds(claim, entry) then return claim end
  end
end
