-- Add small tasks that have no options. Replies "added".
-- This is the producer's hot path, so its inputs are positional and it uses few pieces.
--use layout, clock, sent, wake, lists
local sender, call, queue, kind, joined = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local count = #ARGV - 5 -- the payloads follow

if already_ran(sender, call) then return "added" end

local header, sub = make_record(NOW, kind, queue, ""), string.sub
local entries, fields = {}, {}
for i = 1, count do
  local entry = sub(joined, (i - 1) * ENTRY_BYTES + 1, i * ENTRY_BYTES)
  entries[i], fields[2 * i - 1], fields[2 * i] = entry, entry, header .. ARGV[5 + i]
end
local length = call_list("RPUSH", key.ready .. queue, unpack(entries))
if not length then
  redis.call("SET", key.sent .. sender, call - 1, "KEEPTTL") -- so that a repeat is refused too
  return refuse_list(not_a_list)
end
if length == count then redis.call("SADD", key.queues, queue) end
redis.call("HSET", key.tasks, unpack(fields))
wake_for_tasks(queue, string.format("%d", count))
return "added"
