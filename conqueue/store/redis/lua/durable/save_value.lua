-- Save a step's value in the usual case: the call is the next, and the task has used no budget.
-- Every step comes here, so this does what fence.lua, steps.lua and save_step.lua would, with
-- positional inputs, no piece and one write. Replies 1, or else 0 having done nothing.
local id, claim, call, step_id, took_ms, value = unpack(ARGV)
local hash, held = key.steps .. id, redis.pcall("HGET", key.claims, claim)
if type(held) ~= "string" or not (held .. MARK):find(MARK .. id .. MARK, 1, true) then return 0 end
local task = redis.pcall("HMGET", key.task .. id, "cancelled", "failures", "crashes", "suspicion", "company")
if task.err or task[1] or task[2] or task[3] or task[4] or task[5] then return 0 end
local found = redis.call("HMGET", hash, "#calls", "#bytes", "#emits " .. step_id:sub(1, 1))
local bytes = (found[2] or 0) + #value
if (found[1] or 0) + 1 ~= tonumber(call) or bytes > MAX_STEPS_BYTES then return 0 end

local step = string.format("s %s %d %s %s - ", call, now - took_ms, NOW, found[3] or "0") .. value
local added = redis.pcall("HSET", hash, step_id, step, "#calls", call, "#bytes", string.format("%d", bytes))
return type(added) == "number" and 1 or 0
