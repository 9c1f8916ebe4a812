-- Redis checks only a script's first write against maxmemory, and lets a delete through.
-- Starting with one lets a full Redis drain its backlog. Neither command changes anything.
local is_full = redis.pcall("ZADD", key.leases, "XX", "0", "") ~= 0
if is_full then redis.call("HDEL", key.meta, "") end
