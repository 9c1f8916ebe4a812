-- A full Redis must still drain, so it takes outcomes that free as much as they store. Those that
-- store more, such as large results, get a small overdraft, and then wait until that has expired.
local OVERDRAFT_BYTES = tag and 256 * 1024 or 1024 * 1024
local HASH_BYTES, FIELD_BYTES = 300, 100 -- about what Redis spends on a key, and on a plain task

local function freed_by(entry)
  local plain = redis.call("HSTRLEN", key.tasks, entry)
  if plain > 0 then return plain + FIELD_BYTES end
  return redis.call("HSTRLEN", key.task .. entry:sub(2), "data") + HASH_BYTES
end

-- Returns about how many bytes the reports would add, and for how long.
local function growth_of(reports)
  local bytes, lasts_ms = 0, 0
  for _, report in ipairs(reports) do
    for entry in each_entry(report.joined) do bytes = bytes - freed_by(entry) end
    for _, lines in ipairs(report.ttl_ms > 0 and report.buckets or {}) do
      bytes, lasts_ms = bytes + #lines, math.max(lasts_ms, report.ttl_ms)
    end
    for _, outcome in ipairs(report.outcomes) do
      local succeeded = outcome.verb:find("^succeed")
      if succeeded then bytes = bytes - freed_by(outcome.entry) end
      if not succeeded or outcome.ms > 0 then bytes = bytes + #outcome.body + HASH_BYTES end
      lasts_ms = math.max(lasts_ms, succeeded and outcome.ms or 60000)
    end
  end
  return bytes, lasts_ms
end

-- Returns whether the reports may be recorded.
local function overdraw(reports, anyway)
  local bytes, lasts_ms = growth_of(reports)
  local owed, until_ms = unpack(redis.call("HMGET", key.meta, "overdraft", "overdraft_until"))
  until_ms = tonumber(until_ms or 0)
  owed = now < until_ms and tonumber(owed) or 0
  if bytes > 0 and owed >= OVERDRAFT_BYTES and not anyway then return false end
  if bytes > 0 then until_ms = math.max(until_ms, now + lasts_ms) end
  redis.call("HSET", key.meta, "overdraft", math.max(0, owed + bytes), "overdraft_until", until_ms)
  return true
end
