-- Records the outcomes in args.reports, for exchange.lua and settle.lua. Plain tasks that succeeded
-- are settled here, and the rest by outcomes.lua. An outcome counts only while its claim holds the task.
--use claims, cleanup, layout, queues, tally

-- A bucket is a string of sections: a header, then a line for each task.
local function append_results(lines, claim, ttl_ms)
  local bucket = key.results .. lines:sub(2, BUCKET_BYTES)
  local header = string.format("%d %s %s %s %s", now + ttl_ms, claim.started, NOW, claim.queue, claim.worker)
  local section = "\2" .. header .. "\n" .. lines
  if redis.call("APPEND", bucket, section) == #section then
    redis.call("PEXPIRE", bucket, ttl_ms)
  else
    redis.call("PEXPIRE", bucket, ttl_ms, "GT")
  end
end

-- Leaves only the lines of plain tasks in `ours`. The others of ours gained state while they ran.
local function sift_lines(lines, ours, claim, ttl_ms)
  return (lines:gsub("[^\n]*\n", function(line)
    local entry = line:sub(1, ENTRY_BYTES)
    if not ours[entry] then return "" end
    if redis.call("EXISTS", key.task .. entry:sub(2)) == 0 then return line end
    use("outcomes").apply("succeed", entry, claim, ttl_ms, line:sub(ENTRY_BYTES + 14, -2))
    return ""
  end))
end

-- Frees the slots of the plain tasks that have keys. Returns their keys, by entry.
local function free_slots_of_plain(claim, entries)
  local task_keys, by_entry = {}, {}
  for i, record in ipairs(redis.call("HMGET", key.tasks, unpack(entries))) do
    local task_key = record and select(5, layout.read_record(record)) or nil
    task_keys[#task_keys + 1], by_entry[entries[i]] = task_key, task_key
  end
  use("lanes").free_slots(claim.queue, task_keys)
  return by_entry
end

local function add_keys(lines, keys)
  return (lines:gsub("([^\n]*)\n", function(line)
    local task_key = keys[line:sub(1, ENTRY_BYTES)]
    return task_key and line .. "\3" .. cjson.encode(task_key) .. "\n"
  end))
end

-- The hot path: a few commands for a whole batch. `held` is nil if the report has the whole claim.
-- Returns the entries that it settled.
local function settle_results(claim, held, report)
  local joined, ttl_ms = report.joined, report.ttl_ms
  local entries, count, sub = {}, 0, string.sub
  for at = 1, #joined, ENTRY_BYTES do
    local entry = sub(joined, at, at + ENTRY_BYTES - 1)
    if not held or held[entry] then
      count = count + 1
      entries[count] = entry
    end
  end
  if count == 0 then return entries end
  local keys = claim.flags:find("k") and free_slots_of_plain(claim, entries)
  if queues.rules(claim.queue).hooked then use("endings").keep_plain(claim, entries, report.buckets) end

  local plain = redis.call("HDEL", key.tasks, unpack(entries))
  tally.add(claim.queue, "succeeded", plain)
  tally.attempts(claim, report.added_ms, plain)
  local all_plain, ours = plain * ENTRY_BYTES == #joined, {}
  if held or not all_plain then
    for _, entry in ipairs(entries) do
      ours[entry] = true
      if held then held[entry] = nil end
    end
  end
  for _, lines in ipairs(report.buckets) do
    if not all_plain then lines = sift_lines(lines, ours, claim, ttl_ms) end
    if keys then lines = add_keys(lines, keys) end
    if ttl_ms > 0 and lines ~= "" then append_results(lines, claim, ttl_ms) end
  end
  return entries
end

local function settle_report(report)
  local claim = claims.get((args.lease or report.lease) .. "/" .. report.claim)
  if not claim then return end
  local serial = claim.flags:find("s")
  if report.joined == claim.entries then
    claim.run_ms = serial and (now - claim.started) * ENTRY_BYTES / #report.joined
    return claims.shrink(claim, settle_results(claim, nil, report), {})
  end

  local held, kept, gone, ran = {}, {}, {}, 0
  for entry in layout.each_entry(claim.entries) do held[entry], ran = true, ran + 1 end
  for entry in layout.each_entry(report.unstarted) do ran = ran - (held[entry] and 1 or 0) end
  claim.run_ms = serial and (now - claim.started) / math.max(1, ran)
  local function settle_one(verb, entry, ms, body)
    if held[entry] then use("outcomes").apply(verb, entry, claim, ms, body) end
    held[entry] = nil
  end
  settle_results(claim, held, report)
  for _, outcome in ipairs(report.outcomes) do
    settle_one(outcome.verb, outcome.entry, outcome.ms, outcome.body)
  end
  for entry in layout.each_entry(report.unstarted) do settle_one("hand_back", entry) end
  for entry in layout.each_entry(claim.entries) do table.insert(held[entry] and kept or gone, entry) end
  claims.shrink(claim, gone, kept)
end

-- Adds to each header in args.reports the arguments that store/redis/reports.py packs for it.
function settling.read_reports()
  for _, report in ipairs(args.reports) do
    local buckets, outcomes = {}, {}
    report.joined, report.unstarted = next_argument(), next_argument()
    for i = 1, report.buckets do buckets[i] = next_argument() end
    for i = 1, report.outcomes do
      local entry, verb, ms, body = next_argument(), next_argument(), next_argument(), next_argument()
      outcomes[i] = {entry = entry, verb = verb, ms = tonumber(ms), body = body}
    end
    report.buckets, report.outcomes = buckets, outcomes
  end
  return args.reports
end

function settling.record(reports)
  for _, report in ipairs(reports) do settle_report(report) end
  cleanup.run()
end
