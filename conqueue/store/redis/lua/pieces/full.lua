--use inputs, layout, clock, wake, claims, rules, tally, lists
-- Lua builds every function anew on each call, which for all of ours takes longer than claiming a
-- task. So whatever plain tasks do not need is built only once something asks for it.
local built

local function full()
  if not built then
    --use outcomes, take_mixed, take_keyed, take_suspects, dependencies, permits
    built = {
      apply = apply, free_slots = free_slots, take_mixed = take_mixed, take_keyed = take_keyed,
      take_suspects = take_suspects, return_to_front = return_to_front, follow_up = follow_up,
      waits_for_a_permit = waits_for_a_permit, keep_plain_endings = keep_plain_endings,
    }
  end
  return built
end

-- Finishes what outcomes and claims have left to do.
local function tidy_up()
  if built then
    built.return_to_front()
    built.follow_up()
  end
  write_tallies()
end
