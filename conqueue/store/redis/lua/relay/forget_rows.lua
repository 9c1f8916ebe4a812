-- Forget rows that are gone from their outbox. Inputs: outbox, a new epoch; then lines of its log.
-- The new epoch shuts out any relay that read one of them before it went.
--use even_when_full
redis.call("HSET", key.meta, "relay_epoch", args.epoch)
for i = 2, #ARGV do
  local tokens = {}
  for token in ARGV[i]:match("^%S+ %S+(.*)"):gmatch("%S+") do tokens[#tokens + 1] = token end
  redis.call("HDEL", key.relayed, unpack(tokens))
  redis.call("ZREM", key.relay_log .. args.outbox, ARGV[i])
end
return "forgotten"
