-- Read the first messages for another shard or, given `delivered`, drop those up to that number.
-- Inputs: target, delivered. Replies with messages, each "NUMBER JSON".
--use even_when_full, portions
local outbox = key.outbox .. args.target
local messages = portions.of(outbox, 0)
if not args.delivered then return messages end

local count = 0
while messages[count + 1] and tonumber(messages[count + 1]:match("^%d+")) <= tonumber(args.delivered) do
  count = count + 1
end
redis.call("LTRIM", outbox, count, -1)
if redis.call("EXISTS", outbox) == 0 then redis.call("SREM", key.outboxes, args.target) end
return {}
