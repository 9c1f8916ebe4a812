-- Find which of a child's queues have tasks in this shard, and have it woken for the others.
-- Inputs: lease, answered, names, takes and awake, as in exchange.lua.
-- Replies with the names that have tasks, or false if the lease is not live.
--use even_when_full, ready, rosters
local last_call = redis.call("HGET", key.calls, args.lease)
if not last_call then return false end
-- A reply or a write was lost. Only an exchange hands back what the child does not know that it holds.
if tonumber(last_call) ~= args.answered then return args.names end
local promising = {}
for _, name in ipairs(args.names) do
  if (rosters.is_roster(name) and rosters.count_ready(name) or ready.count(name, args.takes)) > 0 then
    promising[#promising + 1] = name
  elseif not args.awake then
    redis.call("SADD", key.sleepers .. name, args.lease)
  end
end
return promising
