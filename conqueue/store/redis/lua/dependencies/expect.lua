-- Keep tasks for a minute, because a dependent is about to be added.
-- Inputs: ids. Replies with those that exist. Running it twice only keeps them the whole minute.
--use dependencies
redis.call("HSETNX", key.meta, "tickets", 0) -- the first write, which a full Redis refuses
local present = {}
for _, id in ipairs(args.ids) do present[#present + 1] = dependencies.expect(id) and id or nil end
return present
