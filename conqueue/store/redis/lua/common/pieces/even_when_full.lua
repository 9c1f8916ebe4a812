-- Redis checks only a script's first write against maxmemory, and lets a delete through.
-- Starting with one lets a full Redis drain its backlog. Neither command changes anything.
even_when_full.is_full = redis.pcall("ZADD", key.leases, "XX", "0", "") ~= 0
if even_when_full.is_full then redis.call("HDEL", key.meta, "") end
