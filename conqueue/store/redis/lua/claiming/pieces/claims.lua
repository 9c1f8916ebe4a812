-- Records which lease holds which tasks. exchange.lua opens a claim; settling.lua and leases.lua
-- shrink it. A claim is named "LEASE/NUMBER". It holds "QUEUE TIME FLAGS ", then its unsettled entries.
-- Flags: "s" if its child runs nothing else at the same time, "k" if it holds plain tasks that have
-- keys, "p" if its child was parked, and so may have been dead already.
--
-- So that reading a status or a count does not depend on how much runs, claims are counted, and
-- found in one of two ways. With the flag "i", an index gives the claim of each entry. That would
-- cost quick tasks too much, so their batches, which last milliseconds, have "b" and are searched.
--use wake
local MAX_INDEXED_BATCH = 16

local function read_claim(name, text)
  local queue, started, flags, rest = text:match("^(%S+) (%d+) (%S+) ()")
  local lease, call = name:match("^(.*)/(%d+)$")
  return {
    name = name, lease = lease, number = tonumber(call), worker = wake.worker_of(lease),
    queue = queue, started = started, flags = flags, entries = text:sub(rest),
  }
end

local function write_claim(claim)
  local text = table.concat({claim.queue, claim.started, claim.flags, claim.entries}, " ")
  redis.call("HSET", key.claims, claim.name, text)
end

local function index_claim(claim, entries)
  local fields = {}
  for i = 1, #entries do fields[2 * i - 1], fields[2 * i] = entries[i], claim.name end
  claim.flags = claim.flags:gsub("b", "") .. "i"
  redis.call("HSET", key.claimed, unpack(fields))
end

function claims.open(claim, entries, quick)
  if quick and #entries > MAX_INDEXED_BATCH then
    claim.flags = claim.flags .. "b"
    redis.call("SADD", key.batches, claim.name)
  else
    index_claim(claim, entries)
  end
  redis.call("HINCRBY", key.queue .. claim.queue, "running", string.format("%d", #entries))
  redis.call("HINCRBY", key.meta, "claims", "1")
  write_claim(claim)
end

-- Takes the entries in the list `gone` out of a claim. The list `kept` has the others.
function claims.shrink(claim, gone, kept)
  if #gone == 0 then return end
  local indexed, batch = claim.flags:find("i"), claim.flags:find("b")
  if indexed then redis.call("HDEL", key.claimed, unpack(gone)) end
  if indexed or batch then
    redis.call("HINCRBY", key.queue .. claim.queue, "running", string.format("%d", -#gone))
  end
  local was_not_quick = batch and #kept > 0 and now - claim.started > 20
  if was_not_quick then index_claim(claim, kept) end
  if batch and (was_not_quick or #kept == 0) then redis.call("SREM", key.batches, claim.name) end
  claim.entries = table.concat(kept)
  if #kept > 0 then return write_claim(claim) end
  redis.call("HDEL", key.claims, claim.name)
  if indexed or batch then redis.call("HINCRBY", key.meta, "claims", "-1") end
end

function claims.get(name)
  local text = redis.call("HGET", key.claims, name)
  return text and read_claim(name, text)
end

-- Every claim in the shard whose name starts with `start`, oldest first within a lease.
function claims.find(start)
  local found = {}
  for _, name in ipairs(redis.call("HKEYS", key.claims)) do
    if name:sub(1, #start) == start then found[#found + 1] = claims.get(name) end
  end
  table.sort(found, function(one, other) return one.number < other.number end)
  return found
end

-- Not while there are claims from a release that had no counts.
function claims.are_all_counted()
  return redis.call("HLEN", key.claims) == tonumber(redis.call("HGET", key.meta, "claims") or 0)
end

function claims.holds(claim, entry)
  return claim and (claim.entries:sub(-#entry) == entry or claim.entries:find(entry .. MARK, 1, true))
end

function claims.holding(entry)
  local indexed = redis.call("HGET", key.claimed, entry)
  local names = not claims.are_all_counted() and redis.call("HKEYS", key.claims)
    or indexed and {indexed} or redis.call("SMEMBERS", key.batches)
  for _, name in ipairs(names) do
    local claim = claims.get(name)
    if claims.holds(claim, entry) then return claim end
  end
end
