-- Remember for a minute that this primary has a replica. Inputs: primary, online.
-- Replies 1 if it has or had one, else 0. A replica that is promoted starts afresh.
--use even_when_full
if args.online then redis.call("SET", key.replicated, args.primary, "PX", 60000) end
return redis.call("GET", key.replicated) == args.primary and 1 or 0
