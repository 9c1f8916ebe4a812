-- Inputs: outbox, relay, ms. Replies 1 if that relay leads for so long, else 0.
--use even_when_full
local lead = key.relay_lead .. args.outbox
if (redis.call("GET", lead) or args.relay) ~= args.relay then return 0 end
redis.call("SET", lead, args.relay)
redis.call("PEXPIRE", lead, args.ms) -- 0 deletes it
return 1
