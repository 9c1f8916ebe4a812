-- Save what a step has returned or raised. Inputs: those of fence.lua; step, status, took_ms; then
-- the value. With no step, and the number of the last call, it only asks whether the claim holds.
-- Replies as fence.lua, {"saved"} or {"too large"}.
--use even_when_full, fence, steps
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
if not args.step then return {"lost"} end -- Redis has lost that call
local value, earlier = next_argument(), args.status == "f" and steps.get(args.id, args.step)
if not steps.has_room(args.id, #value) then return {"too large"} end
steps.put(args.id, args.step, {
  status = args.status, order = fence.count_progress(), started = string.format("%d", now - args.took_ms),
  ended = NOW, about = "-", value = value,
}, earlier)
return {"saved"}
