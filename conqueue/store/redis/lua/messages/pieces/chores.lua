-- Acts on the messages and the work that deferred.lua keeps. Any script that adds or ends a task
-- does a share, and upkeep does the rest.
--use deferred, tally, wake
local STEPS = 250

-- Returns about how many steps it took.
function chores.act_on(message)
  local kind = message.kind
  local act = use("groups").MESSAGES[kind] or use("dependencies").MESSAGES[kind] or use("children").MESSAGES[kind]
    or use("cancels").MESSAGES[kind] or use("arrivals").MESSAGES[kind]
  act(message)
  return message.steps or 1
end

-- Does a bounded share, in order. Returns whether none is left.
function chores.run()
  local steps = 0
  while steps < STEPS do
    local stored = redis.call("LPOP", key.chores)
    if not stored then return true end
    local work = cjson.decode(stored)
    steps = steps + math.max(1, chores.act_on(work))
    if work.is_unfinished then redis.call("LPUSH", key.chores, cjson.encode(work)) end
  end
  return false
end

-- Every script that can end a task calls this last, when each task is in its place again.
function chores.follow_up()
  if deferred.added and not chores.run() then wake.upkeep() end
  deferred.added = false
  tally.write()
end
