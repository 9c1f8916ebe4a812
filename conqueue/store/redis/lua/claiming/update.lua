-- Store a running task's progress, meta or hindrance. Inputs: id, claim (its name), field; then the value.
-- Replies "updated", or "lost" if that claim no longer holds the task.
--use even_when_full, claims, holders, tasks
local claim = claims.get(args.claim)
if not holders.holds(claim, MARK .. args.id) then return "lost" end
tasks.save(tasks.load_to_change(args.id), args.field, next_argument())
return "updated"
