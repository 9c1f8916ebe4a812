-- A full Redis must still drain, so it takes outcomes that free as much as they store. Those that
-- store more get a small overdraft, which time pays back: for results, at about the rate at which
-- they expire. Errors do not expire, but waiting on them would keep children from the tasks that
-- free room, so theirs is paid back quickly.
--use claims, queues
local OVERDRAFT_BYTES = tag and 64 * 1024 or 1024 * 1024
local ERRORS_MS, LONGEST_MS = 16000, 500000
local HASH_BYTES, FIELD_BYTES = 300, 100 -- about what Redis spends on a key, and on a record
local LISTING_BYTES = 50 -- and on a line of finished.lua

local function freed_by(entry)
  local size = redis.call("HSTRLEN", key.tasks, entry)
  if size > 0 then return size + FIELD_BYTES end
  return redis.call("HSTRLEN", key.task .. entry:sub(2), "data") + HASH_BYTES
end

-- Returns about how many bytes the reports would add, of what above all, and for how long.
-- An ending keeps the payload until its hooks have run, so it is owed as an error is, until then.
local function growth_of(reports)
  local results, errors, freed, ttl_ms = 0, 0, 0, 1
  local has_endings = false
  for _, report in ipairs(reports) do
    local claim = claims.get(report.claim)
    local hooked = claim and queues.rules(claim.queue).hooked
    has_endings = has_endings or (claim and claim.queue:find(ENDINGS_SUFFIX, 1, true))
    local function note_success(entry)
      if hooked then errors = errors + HASH_BYTES else freed = freed + freed_by(entry) end
    end
    for entry in report.joined:gmatch(ENTRY) do note_success(entry) end
    if report.ttl_ms > 0 and report.count > 0 then
      for _, lines in ipairs(report.buckets) do results = results + #lines + LISTING_BYTES end
      for _, part in ipairs(report.apart or {}) do results = results + #part + (FIELD_BYTES + LISTING_BYTES) / 2 end
      ttl_ms = math.max(ttl_ms, report.ttl_ms)
    end
    for i = 1, #(report.outcomes or ""), 4 do
      local entry, verb, _, body = unpack(report.outcomes, i, i + 3)
      if verb == "succeed_unstored" then note_success(entry) end
      errors = errors + #body + HASH_BYTES
    end
  end
  if errors > results or (has_endings and results == 0) then return results + errors - freed, "errors", ERRORS_MS end
  return results + errors - freed, "results", math.min(ttl_ms, LONGEST_MS)
end

-- Returns whether the reports may be recorded.
function overdraft.allows(reports, anyway)
  local bytes, kind, lasts_ms = growth_of(reports)
  local owed, at = unpack(redis.call("HMGET", key.meta, "owed for " .. kind, "owed at " .. kind))
  local repaid = bytes > 0 and math.max(0, now - (at or now)) * OVERDRAFT_BYTES / lasts_ms or 0
  owed = math.max(0, (owed or 0) - repaid)
  if bytes > 0 and owed >= OVERDRAFT_BYTES and not anyway then return false end
  redis.call("HSET", key.meta, "owed for " .. kind, math.max(0, math.floor(owed + bytes)))
  if bytes > 0 then redis.call("HSET", key.meta, "owed at " .. kind, NOW) end
  return true
end
