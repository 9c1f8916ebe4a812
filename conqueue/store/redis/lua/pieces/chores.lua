-- Work that is too long for one script, such as telling 100,000 dependents, waits in a list.
local chores_added = false

local function add_chore(chore)
  redis.call("RPUSH", key.chores, cjson.encode(chore))
  chores_added = true
end
