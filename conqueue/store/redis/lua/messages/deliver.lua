-- Act on another shard's messages, each once and in order.
-- Inputs: source; then the messages. Replies with the number of the last.
--use even_when_full, chores
local field = "delivered " .. args.source
local last = redis.call("HGET", key.meta, field) or "0"
local count
for message in next_argument do
  local json_at
  count, json_at = message:match("^(%d+) ()")
  if tonumber(count) > tonumber(last) then
    last = count
    chores.act_on(cjson.decode(message:sub(json_at)))
  end
end
redis.call("HSET", key.meta, field, last) -- also on a repeat, so that WAIT has a write to wait for
chores.follow_up()
return count
