-- Redis checks only a script's first write against maxmemory, and lets a delete through.
-- Starting with one lets a full Redis drain its backlog.
redis.call("HDEL", key.meta, "")
