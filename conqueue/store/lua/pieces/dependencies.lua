--use task, enqueue, finish, chores, wake
-- A dependent and its parents may be in different shards, so they only exchange messages:
--   watch    dependent to parent: tell me when you end, and keep your result until I let go
--   ended    parent to dependent
--   let_go   dependent to parent, once it has ended for good; a failed one may be retried
-- Each wait has a `round`, so that news for an earlier wait, or an earlier task of that id, is
-- ignored.
local MESSAGES = {}
local CHORE_STEPS = 250

local function send(target, message)
  return MESSAGES[message.kind](message)
end

local function tell(dependent, ending)
  send(dependent.shard, {kind = "ended", id = dependent.id, round = dependent.round, ending = ending})
end

function MESSAGES.watch(message)
  local parent = load_to_change(message.id)
  if not parent then return tell(message.dependent, {parent = message.id, status = "gone"}) end
  if message.hold then
    increase(parent, "holds")
    if number(parent.expected) > 0 then increase(parent, "expected", -1) end
    set_lifetime(parent)
  end
  if ENDED[parent.status] then return tell(message.dependent, ending_of(parent)) end
  if not parent.holds then save(parent, "holds", 0) end
  redis.call("RPUSH", key.dependents .. parent.id, cjson.encode(message.dependent))
end

local ENDINGS = {
  failed = "failed", cancelled = "was cancelled", expired = "expired", gone = "is no longer kept",
}

function MESSAGES.ended(message)
  local task, ending = load(message.id), message.ending
  if not task or task.status ~= "waiting" or task.round ~= message.round then return end
  local fatal = ending.status ~= "succeeded" and not task.allow_failure
  if not fatal and increase(task, "pending", -1) > 0 then return end
  redis.call("ZREM", key.waiting .. task.queue, task.entry)
  if not fatal then return schedule(task, number(task.due)) end
  local reason = "Its parent " .. ending.parent .. " " .. ENDINGS[ending.status]
  fail(task, own_error("DependencyFailed", reason .. (ending.cause and ": " .. ending.cause or ".")))
end

function MESSAGES.let_go(message)
  local parent = load(message.id)
  if parent and number(parent.holds) > 0 then
    increase(parent, "holds", -1)
    set_lifetime(parent)
  end
end

-- Calls `act` for the next few of a chore's parents. Returns whether they were the last.
local function each_parent(chore, act)
  local lines = redis.call("GETRANGE", chore.parents, chore.offset, chore.offset + 4095)
  for target, id, after in lines:gmatch("(%d+) ([^\n]+)\n()") do
    act(target, id)
    chore.steps, chore.read = chore.steps + 1, after - 1
  end
  chore.offset, chore.read = chore.offset + (chore.read or 0), nil
  return #lines < 4096
end

local CHORES = {}

function CHORES.watch(chore)
  return each_parent(chore, function(target, id)
    send(target, {kind = "watch", id = id, dependent = chore.dependent, hold = chore.hold})
  end)
end

function CHORES.let_go(chore)
  local done = each_parent(chore, function(target, id) send(target, {kind = "let_go", id = id}) end)
  if done then redis.call("DEL", chore.parents) end
  return done
end

function CHORES.tell(chore)
  local dependents = redis.call("LPOP", chore.list, CHORE_STEPS / 2) or {}
  for _, dependent in ipairs(dependents) do tell(cjson.decode(dependent), chore.ending) end
  chore.steps = #dependents
  return #dependents < CHORE_STEPS / 2
end

-- Does a bounded share of the chores, in order. Returns whether none is left.
local function run_chores()
  local steps = 0
  while steps < CHORE_STEPS do
    local stored = redis.call("LPOP", key.chores)
    if not stored then return true end
    local chore = cjson.decode(stored)
    chore.steps = 0
    if not CHORES[chore.kind](chore) then redis.call("LPUSH", key.chores, cjson.encode(chore)) end
    steps = steps + math.max(1, chore.steps)
  end
  return false
end

-- Every script that can end a task calls this last.
local function follow_up()
  if chores_added and not run_chores() then ask_for_upkeep() end
  chores_added = false
end

local function wait_for_parents(task, hold)
  local count = redis.call("HGET", task.hash, "parent_count")
  save(task, "status", "waiting", "round", new_ticket(), "pending", count)
  redis.call("ZADD", key.waiting .. task.queue, tonumber(task.round, 16), task.entry)
  local dependent = {shard = shard, id = task.id, round = task.round}
  add_chore({kind = "watch", parents = task.parents, offset = 0, dependent = dependent, hold = hold})
end
