-- Records which lease holds which tasks. exchange.lua opens a claim; settling.lua and leases.lua
-- shrink it. A claim is named "LEASE/NUMBER". It holds "QUEUE TIME FLAGS ", then its unsettled entries.
-- Flags: "c" if its tasks go to a batch handler in one call, or else "s" if its child runs them one
-- by one and nothing else; "k" if it holds records that have keys; "p" if its child was parked, and
-- so may have been dead already.
--
-- So that reading a status or a count does not depend on how much runs, claims are counted, and
-- found in one of two ways. With the flag "i", an index gives the claim of each entry. That would
-- cost quick tasks too much, so their batches, which last milliseconds, have "b" and are searched.
-- A claim from format 1 has neither flag, and is not counted.
--use queues
local MAX_INDEXED_BATCH = 16
local changes, has_calls = {}, false

local function add_running(queue, count)
  local rules = queues.rules(queue)
  changes[queue], rules.slots = (changes[queue] or 0) + count, rules.slots and rules.slots - count
end

-- For max_running, a call counts once. All its tasks but one are *riders*.
local function add_riders(queue, count)
  local rules = queues.rules(queue)
  rules.slots, has_calls = rules.slots and rules.slots + count, true
  redis.call("HINCRBY", key.queue .. queue, "riders", count)
end

-- A script that opens or shrinks claims calls this last. A child usually claims as many tasks as it
-- has settled, and then there is nothing to write, and nobody to wake.
function claims.write_running()
  for queue, change in pairs(changes) do
    if change ~= 0 then redis.call("HINCRBY", key.queue .. queue, "running", string.format("%d", change)) end
    changes[queue] = 0
    local count = (change < 0 or has_calls) and queues.rules(queue).slots and use("ready").count(queue) or 0
    if count > 0 then use("wake").for_tasks(queue, count) end
  end
end

local function index(name, entries)
  local fields = {}
  for i = 1, #entries do fields[2 * i - 1], fields[2 * i] = entries[i], name end
  redis.call("HSET", key.claimed, unpack(fields))
end

-- Returns what it holds. Lua hashes each string that it makes, so the entries are joined only once.
function claims.open(name, batch)
  local entries = batch.entries
  local is_searched = args.quick and #entries > MAX_INDEXED_BATCH
  if is_searched then redis.call("SADD", key.batches, name) else index(name, entries) end
  add_running(batch.queue, #entries)
  if batch.is_call then add_riders(batch.queue, #entries - 1) end
  entries[0] = batch.queue .. " " .. NOW .. (batch.is_call and " c" or args.serial and " s" or " ") .. (batch.has_keys and "k" or "")
    .. (args.parked and not batch.has_suspects and "p" or "") .. (is_searched and "b " or "i ")
  local text = table.concat(entries, "", 0, #entries)
  redis.call("HSET", key.claims, name, text)
  return text
end

-- Takes the entries in the list `gone` out of a claim. The list `kept` has any others.
function claims.shrink(claim, gone, kept)
  if #gone == 0 then return end
  local flags, is_over = claim.flags, not (kept and kept[1])
  local is_indexed, is_searched = flags:find("i", 1, true), flags:find("b", 1, true)
  if is_indexed then redis.call("HDEL", key.claimed, unpack(gone)) end
  if is_indexed or is_searched then add_running(claim.queue, -#gone) end
  if flags:find("c", 1, true) then add_riders(claim.queue, (is_over and 1 or 0) - #gone) end
  if is_searched and (is_over or now - claim.started > 20) then -- it was not quick after all
    redis.call("SREM", key.batches, claim.name)
    flags = flags:gsub("b", "i")
    if not is_over then index(claim.name, kept) end
  end
  if is_over then return redis.call("HDEL", key.claims, claim.name) end
  redis.call("HSET", key.claims, claim.name, table.concat({claim.queue, claim.started, flags, table.concat(kept)}, " "))
end

function claims.get(name)
  local text = redis.call("HGET", key.claims, name)
  if not text then return nil end
  local queue, started, flags, rest = text:match("^(%S+) (%d+) (%S+) ()")
  local lease, worker, call = name:match("^((.*)%.%d+)/(%d+)$")
  return {
    name = name, lease = lease, number = call, worker = worker,
    queue = queue, started = started, flags = flags, text = text, at = rest, -- its entries start there
  }
end
