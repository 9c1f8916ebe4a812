-- Note that the handler has given up a sleep or a receive, and put back any message that it has taken.
-- Inputs: those of fence.lua; step. Replies as fence.lua, or {"saved"}.
--use even_when_full, fence, mail, steps
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
fence.count_call()
local step = steps.get(args.id, args.step)
if not step then return {"saved"} end
if step.value ~= "" then mail.put_back(args.id, steps.name_of(args.step), step.value, step.started) end
steps.change(args.id, args.step, step, "c")
return {"saved"}
