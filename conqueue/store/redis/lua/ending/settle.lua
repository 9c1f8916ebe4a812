-- A supervisor's errands: record outcomes that it read in its children's journals, and then end the
-- leases of children that have exited, or its own.
-- Inputs: reports; releases, each a lease and, if its child crashed, the error
--   and how many tasks were running; may_wait, if a child sends the reports and can hold them.
-- Replies with how many of the releases it got to, or "full".
--use even_when_full, chores, claims, leases, settling
if not settling.record(even_when_full.is_full and args.may_wait) then return "full" end
local steps, done = 0, 0
while done < #args.releases and steps < 250 do
  done = done + 1
  steps = steps + 5 + leases.release(args.releases[done].lease, args.releases[done])
end
chores.follow_up()
claims.write_running()
return done
