-- Append an event to a task's stream. Inputs: those of fence.lua; queue, attempt; outside a step,
-- scope and count, which say how many the handler has emitted; then the value.
-- Replies as fence.lua, or {"saved"}.
--use fence, watchers
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
fence.count_call()
local hash, stream = key.steps .. args.id, key.stream .. args.id
if args.scope then redis.call("HSET", hash, "#emits " .. args.scope, args.count) end
redis.call("HINCRBY", hash, "#events", "1")
if redis.call("RPUSH", stream, args.attempt .. " " .. NOW .. " " .. next_argument()) > MAX_EVENTS then redis.call("LPOP", stream) end
watchers.tell(args.queue, {MARK .. args.id})
return {"saved"}
