-- Start an attempt's durable calls. Inputs: id, claim. Replies as fence.lua, or
-- {"loaded", when the task was added, the fields of its steps' hash}.
--use even_when_full, fence, tasks
local refusal = fence.check_claim()
if refusal then return refusal end
local task, hash, holder = tasks.load_to_change(args.id), key.steps .. args.id, redis.sha1hex(args.claim):sub(1, 12)
if not task then return {"lost"} end
tasks.save(task, "durable", "1")
-- It counts as a call, so that fence.lua notices if Redis later loses anything that is read here.
if redis.call("HGET", hash, "#holder") ~= holder then
  redis.call("HSET", hash, "#holder", holder)
  redis.call("HINCRBY", hash, "#calls", "1")
end
return {"loaded", task.added, redis.call("HGETALL", hash)}
