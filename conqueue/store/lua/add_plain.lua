-- Add small tasks that have no options. Replies "added".
-- This is the producer's hot path, so its inputs are positional and it uses few pieces.
--use layout, clock, sent, wake
local sender, call, queue, kind, joined = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local count = #ARGV - 5 -- the payloads follow

if already_ran(sender, call) then return "added" end

local header, sub = make_record(NOW, kind, queue, ""), string.sub
local entries, fields = {}, {}
for i = 1, count do
  local entry = sub(joined, (i - 1) * ENTRY_BYTES + 1, i * ENTRY_BYTES)
  entries[i], fields[2 * i - 1], fields[2 * i] = entry, entry, header .. ARGV[5 + i]
end
if redis.call("RPUSH", key.ready .. queue, unpack(entries)) == count then
  redis.call("SADD", key.queues, queue)
end
redis.call("HSET", key.tasks, unpack(fields))
wake(key.sleepers .. queue, string.format("%d", count))
return "added"
