-- What settling.lua needs only for some batches of results, since it must look at each line.
--use records
local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

-- Keeps in the report only those of its lines for which `keeps(entry, line)` is true.
local function sift(report, keeps)
  local buckets, apart = {}, {}
  for _, lines in ipairs(report.buckets) do
    local kept = lines:gsub("[^\n]*\n", function(line) return not keeps(line:sub(1, ENTRY_BYTES), line) and "" end)
    if kept ~= "" then buckets[#buckets + 1] = kept end
  end
  for i = 1, #(report.apart or ""), 2 do
    local id, value = report.apart[i], report.apart[i + 1]
    if keeps(MARK .. id, value) then apart[#apart + 1], apart[#apart + 2] = id, value end
  end
  report.buckets, report.apart = buckets, apart
end

-- What follows a line's ticket.
local function result_in(line)
  line = use("results").follow(line)
  return line:sub(line:find("\4", line:find("\4", 1, true) + 1, true) + 1, -2)
end

-- The claim no longer holds some of the tasks, or some have a hash of their own.
function sifting.leave_only_records(claim, entries, report)
  local ours = set_of(entries)
  report.records = {}
  sift(report, function(entry, line)
    if not ours[entry] then return false end
    report.records[entry] = redis.call("EXISTS", key.task .. entry:sub(2)) == 0
    if not report.records[entry] then use("outcomes").apply("succeed", entry, claim, report.ttl_ms, result_in(line)) end
    local name = report.records[entry] and report.successes and use("functions").name_in(result_in(line))
    if name then use("functions").count(claim.queue, name, "succeeded") end
    return report.records[entry]
  end)
  report.successes = nil -- it has all of the lines
end

-- Call it while the records are still stored.
function sifting.keep_endings(claim, entries, report)
  local stored, copies = {}, {}
  for i, record in ipairs(redis.call("HMGET", key.tasks, unpack(entries))) do stored[entries[i]] = record end
  sift(report, function(entry, line)
    if stored[entry] then
      local copy, data = records.read(stored[entry])
      copy.id, copy.data, copy.result, copy.status, copy.attempts = entry:sub(2), data, result_in(line), "succeeded", "1"
      copy.started, copy.ended, copy.worker, copy.due = claim.started, NOW, claim.worker, nil
      copies[#copies + 1] = copy
    end
    return true
  end)
  if copies[1] then use("endings").keep_copies(claim.queue, copies) end
end

-- Frees the slots, unique strings and deadlines of the records that have any, and tells their groups
-- and schedules.
function sifting.leave_indexes(queue, report)
  local task_keys, fields, ids, deadlines, members = {}, {}, {}, {}, {}
  for id, text in report.indexed:gmatch("\1([^\4]+)\4([^\1]+)") do
    if not report.records or report.records[MARK .. id] then
      local notes = cjson.decode(text)
      task_keys[#task_keys + 1] = notes.key
      if notes.unique then fields[#fields + 1], ids[#ids + 1] = records.unique_field(queue, notes.key, notes.unique), id end
      if notes.expires then deadlines[#deadlines + 1] = "expire " .. id end
      if notes.schedule then use("last_runs").note(notes.schedule, "succeeded") end
      if notes.member_of then
        members[notes.member_of] = members[notes.member_of] or {}
        table.insert(members[notes.member_of], id)
      end
    end
  end
  local own = {} -- a task may have passed its string on to its successor
  for i, holder in ipairs(fields[1] and redis.call("HMGET", key.unique, unpack(fields)) or {}) do
    if holder == ids[i] then own[#own + 1] = fields[i] end
  end
  if own[1] then redis.call("HDEL", key.unique, unpack(own)) end
  if deadlines[1] then redis.call("ZREM", key.deadlines, unpack(deadlines)) end
  if task_keys[1] then use("lanes").free_slots(queue, task_keys) end
  for group, its_ids in pairs(members) do use("deferred").tell_group(group, "succeeded", its_ids) end
end
