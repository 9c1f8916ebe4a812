-- Add small tasks whose notes, if they have any, only workers read. Replies with the time.
-- This is the producer's hot path, so its inputs are positional and it seldom loads a piece.
local sender, call, queue, kind, joined = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local count = #ARGV - 5 -- the payloads follow

-- Each sender numbers its calls, and the marker outlives every retry. Writing it is also the first
-- write, which a full Redis refuses, and gives WAIT something to wait for on a repeat.
local last = redis.call("SET", key.sent .. sender, call, "PX", "30000", "get")
if last and tonumber(last) >= tonumber(call) then
  redis.call("SET", key.sent .. sender, last, "KEEPTTL")
  return NOW
end

local header, sub = NOW .. kind .. queue .. " ", string.sub
local entries, fields = {}, {}
for i = 1, count do
  local entry = sub(joined, (i - 1) * ENTRY_BYTES + 1, i * ENTRY_BYTES)
  entries[i], fields[2 * i - 1], fields[2 * i] = entry, entry, header .. ARGV[5 + i]
end
local length = redis.pcall("RPUSH", key.ready .. queue, unpack(entries))
if type(length) == "table" then
  redis.call("SET", key.sent .. sender, call - 1, "KEEPTTL") -- so that a repeat is refused too
  return use("lists").refusal(key.ready .. queue)
end
if length == count then redis.call("SADD", key.queues, queue) end
redis.call("HSET", key.tasks, unpack(fields))
local may_sleep = redis.call("EXISTS", key.sleepers .. queue) == 1 or redis.call("HGET", key.queue .. queue, "rosters")
if may_sleep then use("wake").for_tasks(queue, string.format("%d", count)) end
return NOW
