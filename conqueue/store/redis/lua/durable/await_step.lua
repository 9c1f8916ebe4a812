-- Begin the step of a sleep or a receive, unless it has begun, and end it if it is over.
-- Inputs: those of fence.lua; step; in_ms or at_ms, unless it has no end.
-- Replies as fence.lua, {"saved", the step as it is stored} or {"too large"}.
--use even_when_full, fence, steps, waits
local refusal, is_new = fence.check()
if refusal then return refusal end
if is_new then
  local earlier, due = steps.get(args.id, args.step), args.at_ms or args.in_ms and now + args.in_ms
  -- A message that is there when the wait begins is in time, whenever that wait runs out.
  local step = earlier or steps.new(due and string.format("%d", math.max(due, now)))
  local must_put = not earlier or step.status == "c"
  if must_put then step.status, step.ended = "w", "0" end
  if step.status == "w" and not waits.try_to_end(args.id, args.step, step, now) then return {"too large"} end
  if must_put and step.status == "w" then steps.put(args.id, args.step, step) end
  local is_progress = not earlier or (not must_put and step.status ~= "w")
  if is_progress then fence.count_progress() else fence.count_call() end
end
return {"saved", redis.call("HGET", key.steps .. args.id, args.step)}
