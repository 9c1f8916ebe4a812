-- Append an event to a task's stream. Inputs: those of fence.lua; queue, attempt; outside a step,
-- its series and its count in that; then the value.
-- Replies as fence.lua, or {"saved"}.
--use fence, watchers
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
fence.count_call()
local hash, stream = key.steps .. args.id, key.stream .. args.id
if args.series then redis.call("HSET", hash, "#emits " .. args.series, args.count) end
redis.call("HINCRBY", hash, "#events", "1")
local event = args.attempt .. " " .. NOW .. " " .. next_argument()
local length, bytes = redis.call("RPUSH", stream, event), number(redis.call("HGET", hash, "#streamed")) + #event
while length > MAX_EVENTS or (bytes > MAX_STEPS_BYTES and length > 1) do
  length, bytes = length - 1, bytes - #redis.call("LPOP", stream)
end
redis.call("HSET", hash, "#streamed", string.format("%d", bytes))
watchers.tell(args.queue, {MARK .. args.id})
return {"saved"}
