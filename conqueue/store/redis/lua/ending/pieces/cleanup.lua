-- Finishes what outcomes and claims have left to do, and loads nothing if they were all plain.
--use tally
function cleanup.run()
  if loaded.outcomes then use("outcomes").return_to_front() end
  if loaded.deferred then use("dependencies").follow_up() end
  tally.write()
end
