-- Start an attempt's durable calls. Inputs: id, claim. Replies as fence.lua, or
-- {"loaded", when the task was added, the fields of its steps' hash}.
--use even_when_full, fence, tasks
local refusal = fence.check_claim()
if refusal then return refusal end
local task, hash, holder = tasks.load_to_change(args.id), key.steps .. args.id, redis.sha1hex(args.claim):sub(1, 12)
if not task then return {"lost"} end
-- It counts as a call, so that fence.lua notices if Redis later loses anything that is read here.
redis.call("HINCRBY", hash, "#calls", task.durable == holder and "0" or "1")
tasks.save(task, "durable", holder)
return {"loaded", task.added, redis.call("HGETALL", hash)}
