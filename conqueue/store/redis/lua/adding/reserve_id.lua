-- Reserve users' own ids for adds to their shards or, given `done`, end that: see own_ids.py.
-- Inputs: shards, by id; done. Replies with the ids that are reserved for another shard.
--use even_when_full
local others = {}
for id, its_shard in pairs(args.shards) do
  local reservation = key.reserved .. id
  if tonumber(redis.call("GET", reservation) or its_shard) ~= its_shard then
    others[#others + 1] = id
  elseif args.done then
    redis.call("DEL", reservation)
  else
    redis.call("SET", reservation, its_shard, "PX", 30000)
  end
end
return others
