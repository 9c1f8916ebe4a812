-- Record the storage format and the number of shards, unless they are there already.
-- Inputs: format, shards; with neither, it only reads. Replies with what is recorded.
local recorded = redis.call("HMGET", key.meta, "format", "shards")
if recorded[1] or not args.format then return recorded end
redis.call("HDEL", key.meta, "") -- see even_when_full.lua
redis.call("HSET", key.meta, "format", args.format, "shards", args.shards, "counts_removed", 1)
return {args.format, args.shards}
