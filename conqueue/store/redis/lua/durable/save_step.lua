-- Save what a step has returned or raised. Inputs: those of fence.lua; step, status, took_ms,
-- keeps_budgets; then the value. With no step, and the last call's number, it only checks the claim.
-- Replies as fence.lua, {"saved"} or {"too large"}.
--use even_when_full, fence, steps
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
if not args.step then return {"lost"} end -- Redis has lost that call
local value, earlier = next_argument(), args.status == "f" and steps.get(args.id, args.step)
if not steps.has_room(args.id, #value) then return {"too large"} end
if args.keeps_budgets then fence.count_call() else fence.count_progress() end
local step = steps.new()
step.status, step.value, step.started, step.ended = args.status, value, string.format("%d", now - args.took_ms), NOW
steps.put(args.id, args.step, step, earlier)
return {"saved"}
