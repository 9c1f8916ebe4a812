-- Records the outcomes in args.reports, for exchange.lua and settle.lua. reports.py packs them.
-- An outcome counts only while its claim holds the task. Records that have succeeded are settled
-- here, with a few commands for a whole batch, and every other outcome by outcomes.lua.
--use claims, queues
local MAX_ROWS_BYTES = 400 -- in one line of tallies, so that adding up a hundred is quick

-- Finishes what outcomes and claims have left to do, and loads nothing if all were records.
function settling.clean_up()
  if loaded.outcomes then use("outcomes").return_to_front() end
  if loaded.deferred then use("chores").follow_up() end
  if loaded.tally then use("tally").write() end
  if loaded.functions then use("functions").write() end
end

local function store_results(claim, report)
  local ttl_ms, listed = string.format("%d", report.ttl_ms), {}
  local times = NOW .. " " .. ttl_ms .. " "
  for i, lines in ipairs(report.buckets) do
    local name = lines:sub(2, BUCKET_BYTES)
    local bucket = key.results .. name
    local header = string.format("\2%d %s %s %s %s\n", now + report.ttl_ms, claim.started, NOW, claim.queue, claim.worker)
    local size = redis.call("APPEND", bucket, header .. lines)
    redis.call("PEXPIRE", bucket, ttl_ms, size == #header + #lines and "NX" or "GT")
    listed[i] = string.format("%sb%s %d %d", times, name, size - #lines, size)
  end
  local apart, start = report.apart, key.result
  for i = 1, apart and #apart or 0, 2 do
    redis.call("SET", start .. apart[i], apart[i + 1], "PX", ttl_ms)
    listed[#listed + 1] = times .. "a" .. apart[i]
  end
  if listed[1] then use("finished").add(claim.queue, "succeeded", report.ttl_ms, listed) end
end

-- `entries` are those of the report's result lines that the claim holds.
local function settle_results(claim, entries, report)
  local queue, has_endings = claim.queue, queues.rules(claim.queue).hooked
  if has_endings then use("sifting").keep_endings(claim, entries, report) end
  local count = redis.call("HDEL", key.tasks, unpack(entries))
  if count < report.count then use("sifting").leave_only_records(claim, entries, report) end
  if report.indexed then use("sifting").leave_indexes(queue, report) end
  if redis.call("EXISTS", key.watchers .. queue) == 1 then use("watchers").tell(queue, entries) end
  if report.ttl_ms > 0 then store_results(claim, report) end
  if report.blob then -- it goes now if no line is left to point to it
    redis.call("PEXPIRE", key.blob .. report.blob, string.format("%d", report.buckets[1] and report.ttl_ms or 0))
  end

  -- As tally.lua describes. Adding these up once in a while costs far less than doing so each time.
  local run_ms = claim.run_ms or now - claim.started
  local line = string.format("%s %d %d %d", NOW, count, claim.started - report.ready_ms, run_ms * 1000)
  if count == 0 or queue:find(ENDINGS_SUFFIX, 1, true) then return end
  if report.successes or report.timings then
    local rows = (report.successes or "") .. (report.timings or "")
    if #rows > MAX_ROWS_BYTES then use("functions").add_rows(queue, rows) else line = line .. rows end
    report.timings = nil
  end
  if redis.call("RPUSH", key.tallies .. queue, line) >= 100 then use("tally").add_up(queue) end
end

-- Those of a claim, all of whose tasks have succeeded.
local function entries_of(claim, report)
  local entries, text, sub, before = {}, claim.text, string.sub, claim.at - 1
  if report.uneven then
    for entry in text:gmatch(ENTRY) do entries[#entries + 1] = entry end
  else
    for i = 1, report.count do entries[i] = sub(text, before + (i - 1) * ENTRY_BYTES + 1, before + i * ENTRY_BYTES) end
  end
  return entries
end

-- Returns whether the claim held any of them.
local function settle_part(claim, report)
  local held, kept, gone, ran = {}, {}, {}, 0
  for entry in claim.text:gmatch(ENTRY) do held[entry], ran = true, ran + 1 end
  for entry in report.unstarted:gmatch(ENTRY) do ran = ran - (held[entry] and 1 or 0) end
  claim.run_ms = claim.flags:find("s") and (now - claim.started) / math.max(1, ran)

  local entries = {}
  for entry in report.joined:gmatch(ENTRY) do entries[#entries + 1] = held[entry] and entry or nil end
  if entries[1] then settle_results(claim, entries, report) end
  for _, entry in ipairs(entries) do held[entry] = nil end
  local function apply(entry, verb, ms, body)
    if held[entry] then use("outcomes").apply(verb, entry, claim, tonumber(ms), body) end
    held[entry] = nil
  end
  for i = 1, #(report.outcomes or ""), 4 do apply(unpack(report.outcomes, i, i + 3)) end
  for entry in report.unstarted:gmatch(ENTRY) do apply(entry, "hand_back", 0) end
  for entry in claim.text:gmatch(ENTRY) do table.insert(held[entry] and kept or gone, entry) end
  claims.shrink(claim, gone, kept)
  return gone[1] ~= nil
end

-- Returns false, having done nothing, if they `must_fit` and do not.
function settling.record(must_fit, anyway)
  for _, report in ipairs(args.reports) do
    report.joined, report.unstarted, report.buckets = next_argument(), next_argument(), next_arguments(report.buckets)
    if report.whole and report.held then report.joined = report.held.text end
    if report.apart then report.apart = next_arguments(report.apart) end
    if report.indexed then report.indexed = next_argument() end
    if report.outcomes then report.outcomes = next_arguments(report.outcomes) end
  end
  if must_fit and not use("overdraft").allows(args.reports, anyway) then return false end
  local settled -- the latest claim that held any. Timings count only then, so that a repeat adds none.
  for _, report in ipairs(args.reports) do
    local is_timed = report.timings
    local claim = #args.reports == 1 and report.held or claims.get(report.claim)
    if claim and (report.whole or report.joined == claim.text:sub(claim.at)) then
      local entries = entries_of(claim, report)
      claim.run_ms = claim.flags:find("s", 1, true) and (now - claim.started) / #entries
      settle_results(claim, entries, report)
      claims.shrink(claim, entries)
      settled = claim
    elseif claim and settle_part(claim, report) then
      settled = claim
    end
    if report.timings and settled and settled.name == report.claim then
      use("functions").add_rows(settled.queue, report.timings)
    end
    if is_timed then settled = nil end
  end
  settling.clean_up()
  return true
end
