-- Say how a queue's permits were used, and reserve more.
-- Inputs: lease, queue; running, all that the child holds; used, of those it last reserved; wanted;
--   is_call, if max_running counts all that it wants as one.
-- Replies {how many it has reserved, for how many ms the rate allows none}.
-- Running it twice can only count a claim twice.
--use even_when_full, limits, queues
if not redis.call("ZSCORE", key.leases, args.lease) then
  limits.hold_permits(args.queue, args.lease, 0, 0, args.used)
  return {0, 0}
end

redis.call("SADD", key.permitted .. args.lease, args.queue)
limits.hold_permits(args.queue, args.lease, args.running, 0, args.used)
local granted = math.max(0, math.min(args.wanted, (limits.free_permits(args.queue, args.is_call))))
if granted > 0 then
  limits.hold_permits(args.queue, args.lease, args.running, granted, 0)
  redis.call("SREM", key.permit_sleepers .. args.queue, args.lease)
elseif args.wanted > 0 then
  redis.call("SADD", key.permit_sleepers .. args.queue, args.lease)
end
limits.wake_for_permits(args.queue)
local rate, room, opens_at = queues.rules(args.queue).rate, 1, nil
if rate and granted == 0 and args.wanted > 0 then room, opens_at = limits.rate_room(key.rate .. args.queue, rate) end
return {granted, room > 0 and 0 or opens_at - now}
