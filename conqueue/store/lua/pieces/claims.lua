--use layout, wake
-- A claim is named "LEASE/NUMBER". It holds "QUEUE TIME FLAGS " and then its unsettled entries.
-- Flags: "s" if its child runs nothing else at the same time, "x" if it holds a repeat crasher,
-- "k" if it holds plain tasks that have keys, "p" if its child was parked, and so may have been
-- dead already.
local function read_claim(name, text)
  local queue, started, flags, rest = text:match("^(%S+) (%d+) (%S+) ()")
  local lease, number = name:match("^(.*)/(%d+)$")
  return {
    name = name, lease = lease, number = tonumber(number), worker = worker_of(lease),
    queue = queue, started = started, flags = flags, entries = text:sub(rest),
  }
end

local function write_claim(claim)
  if claim.entries == "" then return redis.call("HDEL", key.claims, claim.name) end
  local text = table.concat({claim.queue, claim.started, claim.flags, claim.entries}, " ")
  return redis.call("HSET", key.claims, claim.name, text)
end

local function get_claim(name)
  local text = redis.call("HGET", key.claims, name)
  return text and read_claim(name, text)
end

-- Every claim in the shard whose name starts with `start`, oldest first within a lease.
local function find_claims(start)
  local claims, found = {}, redis.call("HGETALL", key.claims)
  for i = 1, #found, 2 do
    if found[i]:sub(1, #start) == start then
      claims[#claims + 1] = read_claim(found[i], found[i + 1])
    end
  end
  table.sort(claims, function(one, other) return one.number < other.number end)
  return claims
end

local all_claims

-- Claiming writes nothing per task, so the claims are searched to see whether one is running.
local function claim_holding(entry)
  all_claims = all_claims or redis.call("HGETALL", key.claims)
  for i = 2, #all_claims, 2 do
    local text = all_claims[i]
    if text:find(entry .. MARK, 1, true) or text:sub(-#entry) == entry then
      return read_claim(all_claims[i - 1], text)
    end
  end
end
