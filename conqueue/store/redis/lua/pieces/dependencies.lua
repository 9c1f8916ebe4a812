--use task, enqueue, finish, chores, wake
-- A dependent and its parents may be in different shards, so they only exchange messages:
--   watch    dependent to parent: tell me when you end, and keep your result until I let go
--   ended    parent to dependent
--   let_go   dependent to parent, once it has ended for good; a failed one may be retried
-- Each wait has a `round`, so that news for an earlier wait, or an earlier task of that id, is
-- ignored.
--export send, run_chores, follow_up, wait_for_parents
local MESSAGES = {}
local CHORE_STEPS = 250

-- Workers carry messages to other shards, which go by the numbers to act on each once. A number is
-- never below the time, so that they go on rising after a failover has lost the last few.
local function send(target, message)
  if target == shard then return MESSAGES[message.kind](message) end
  local count = math.max(number(redis.call("HGET", key.meta, "posted")) + 1, now * 1000)
  count = string.format("%d", count)
  redis.call("HSET", key.meta, "posted", count)
  redis.call("RPUSH", key.outbox .. target, count .. " " .. cjson.encode(message))
  if redis.call("SADD", key.outboxes, target) == 1 then ask_for_upkeep() end
end

local function tell(dependent, ending)
  send(dependent.shard, {kind = "ended", dependent = dependent, ending = ending})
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

local function heard_from(parents)
  return parents .. "+"
end

local ENDINGS = {
  failed = "failed", cancelled = "was cancelled", expired = "expired", gone = "is no longer kept",
}

function MESSAGES.ended(message)
  local dependent, ending = message.dependent, message.ending
  local task = load(dependent.id)
  if not task or task.status ~= "waiting" or task.round ~= dependent.round then return end
  -- After a failover a parent can end twice.
  if redis.call("SETBIT", heard_from(task.parents), dependent.index, 1) == 1 then return end
  local fatal = ending.status ~= "succeeded" and not task.allow_failure
  if not fatal and increase(task, "pending", -1) > 0 then return end
  redis.call("ZREM", key.waiting .. task.queue, task.entry)
  if not fatal then return schedule(task, number(task.due)) end
  local reason = "Its parent " .. ending.parent .. " " .. ENDINGS[ending.status]
  fail_unrun(task, own_error("DependencyFailed", reason .. (ending.cause and ": " .. ending.cause or ".")))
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
    chore.dependent.index = chore.dependent.index + 1
    send(target, {kind = "watch", id = id, dependent = chore.dependent, hold = chore.hold})
  end)
end

function CHORES.let_go(chore)
  local done = each_parent(chore, function(target, id) send(target, {kind = "let_go", id = id}) end)
  if done then redis.call("DEL", chore.parents, heard_from(chore.parents)) end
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
  write_tallies()
end

local function wait_for_parents(task, hold)
  local count = redis.call("HGET", task.hash, "parent_count")
  save(task, "status", "waiting", "round", new_ticket(), "pending", count)
  redis.call("ZADD", key.waiting .. task.queue, tonumber(task.round, 16), task.entry)
  local dependent = {shard = shard, id = task.id, round = task.round, index = -1}
  redis.call("DEL", heard_from(task.parents))
  add_chore({kind = "watch", parents = task.parents, offset = 0, dependent = dependent, hold = hold})
end
