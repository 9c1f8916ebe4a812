-- Store a running task's progress, meta or hindrance. Inputs: id, claim (its name), field; then the value.
-- Replies "updated", or "lost" if that claim no longer holds the task.
--use even_when_full, inputs, task, claims
local claim = get_claim(args.claim)
if not holds(claim, MARK .. args.id) then return "lost" end
save(load_to_change(args.id), args.field, next_argument())
return "updated"
