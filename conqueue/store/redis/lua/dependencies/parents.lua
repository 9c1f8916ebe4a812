-- Inputs: id. Replies with the task's parents, as "SHARD ID" lines, while it needs them.
local parents = redis.call("HGET", key.task .. args.id, "parents")
return parents and redis.call("GET", parents) or ""
