-- The exchange of a child with slow tasks and a backlog: one record has succeeded, and it takes the
-- next. No batch shares the cost of that call, so this does what settling.lua, finished.lua, claims.lua
-- and exchange.lua would, with no piece to build and few commands to check. It reads first, and in
-- any other case returns nothing, having written nothing.
local report, queue = args.reports[1], args.wants[1][1]
local ended, list, claim = ARGV[2], key.ready .. queue, redis.call("HGET", key.claims, report.claim)
local entry = redis.pcall("LINDEX", list, "0")
if not claim or type(entry) ~= "string" then return end
local records = redis.call("HMGET", key.tasks, entry, ended)
local its_queue, started, held = claim:match("^(%S+) (%d+) si (.*)")
if its_queue ~= queue or held ~= ended or not (records[1] and records[2]) then return end
if tonumber(redis.call("HGET", key.calls, args.lease)) ~= args.answered or args.call <= args.answered then return end
if redis.call("EXISTS", key.turns .. queue, key.throttled .. queue, key.suspects .. queue, key.levels .. queue, key.watchers .. queue) > 0 then
  return
end
local rules = redis.call("HMGET", key.queue .. queue, "limits", "paused", "hooked", "expiring", "running", "dropping")
if rules[2] or rules[3] or rules[4] or rules[6] then return end
local limits = rules[1] and cjson.decode(rules[1]) -- under max_running, the next task takes the last one's slot
if limits and (limits.rate or limits.max_running and (tag or number(rules[5]) > limits.max_running)) then return end

-- It stops here if Redis is full, or if 99 tallies are due to be added up. Each new command costs a check.
local call, ttl_ms = string.format("%d", args.call), string.format("%d", report.ttl_ms)
if redis.call("LINDEX", key.tallies .. queue, "98") or redis.pcall("HSET", key.calls, args.lease, call) ~= 0 then return end
local name = args.lease .. "/" .. call
redis.call("RPUSH", key.tallies .. queue, string.format("%s 1 %d %d", NOW, started - report.ready_ms, (now - started) * 1000)
  .. (report.successes or "") .. (report.timings or ""))
local listed
if report.ttl_ms > 0 and report.apart then
  redis.call("SET", key.result .. ARGV[4], ARGV[5], "PX", ttl_ms)
  listed = NOW .. " " .. ttl_ms .. " a" .. ARGV[4]
elseif report.ttl_ms > 0 then
  local stem, worker = ended:sub(2, BUCKET_BYTES), args.lease:match("^(.*)%.")
  local section = string.format("\2%d %s %s %s %s\n", now + report.ttl_ms, started, NOW, queue, worker) .. ARGV[4]
  local bucket = key.results .. stem
  local size = redis.call("APPEND", bucket, section)
  redis.call("PEXPIRE", bucket, ttl_ms, size == #section and "NX" or "GT")
  listed = string.format("%s %s b%s %d %d", NOW, ttl_ms, stem, size - #ARGV[4], size)
end
if listed then
  local class = math.max(10, math.min(select(2, math.frexp(report.ttl_ms)), 42))
  local index = string.format("%s%s succeeded %d %d", key.finished, queue, class, math.floor(now * 4 / 2 ^ class))
  redis.call("PEXPIRE", index, ttl_ms, redis.call("RPUSH", index, listed) == 1 and "NX" or "GT")
end
redis.call("HDEL", key.tasks, ended)
redis.call("HDEL", key.claimed, ended)
redis.call("HDEL", key.claims, report.claim)
redis.call("LPOP", list)
redis.call("HSET", key.claimed, entry, name)
claim = queue .. " " .. NOW .. " si " .. entry
redis.call("HSET", key.claims, name, claim)
records[2] = nil
return {"claimed", claim, records}
