-- Save a cursor and begin a round. Inputs: those of fence.lua; dropped, the last round's steps and series; then
-- the value. Replies as fence.lua, or {"saved"}.
--use even_when_full, fence, steps
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
fence.count_progress()
for _, step_id in ipairs(args.dropped) do steps.drop(args.id, step_id) end
redis.call("HSET", key.steps .. args.id, "#cursor", next_argument())
redis.call("HINCRBY", key.steps .. args.id, "#round", "1")
return {"saved"}
