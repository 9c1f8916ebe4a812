-- Make some of the ties that a copy has put off or, given `releases`, let go of some of the tasks that
-- it holds. Inputs: ties, for the first entries of that list, as restoring.lua takes them; releases.
-- Replies with the first entries that are left in the list.
--use chores, portions, restoring
redis.call("HSETNX", key.meta, "tickets", 0) -- the first write, which a full Redis refuses
for _, ties in ipairs(args.ties or {}) do
  local first = redis.call("LINDEX", key.untied, 0)
  if first and cjson.decode(first).id == ties.id then -- or else this call has run before
    redis.call("LPOP", key.untied)
    restoring.tie(ties)
  end
end
for _, entry in ipairs(args.releases and redis.call("LPOP", key.unreleased, 100) or {}) do
  restoring.release(cjson.decode(entry))
end
chores.follow_up()
return portions.of(args.releases and key.unreleased or key.untied, 0)
