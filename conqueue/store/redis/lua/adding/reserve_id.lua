-- Reserve a user's own id for adds to one shard or, given `done`, end that: see own_ids.py.
-- Inputs: id, shard, done. Replies with the shard that has the reservation.
--use even_when_full
local reservation = key.reserved .. args.id
local holder = tonumber(redis.call("GET", reservation) or args.shard)
if holder == args.shard and args.done then
  redis.call("DEL", reservation)
elseif holder == args.shard then
  redis.call("SET", reservation, holder, "PX", 30000)
end
return holder
