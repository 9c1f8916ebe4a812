-- Makes tasks wait for their parents. A task and its parent may be in different shards, so they send
-- messages, which chores.lua brings here:
--   watch    dependent to parent: tell me when you end, and keep your result until I let go
--   ended    parent to dependent
--   let_go   dependent to parent, once it has ended for good; a failed one may be retried
-- Each wait has a `round`, so that news for an earlier wait, or an earlier task of that id, is
-- ignored.
--use deferred, enqueue, finish, tasks
local MESSAGES = {}
dependencies.MESSAGES = MESSAGES

local function send(target, message)
  if target == shard then return MESSAGES[message.kind](message) end
  deferred.send(target, message)
end

local function tell(dependent, ending)
  send(dependent.shard, {kind = "ended", dependent = dependent, ending = ending})
end

local function watch(message)
  local parent = tasks.load_to_change(message.id)
  if not parent then return tell(message.dependent, {parent = message.id, status = "gone"}) end
  if message.hold then
    tasks.increase(parent, "holds")
    if number(parent.expected) > 0 then tasks.increase(parent, "expected", -1) end
    finish.set_lifetime(parent)
  end
  if tasks.ENDED[parent.status] then return tell(message.dependent, deferred.ending_of(parent)) end
  if not parent.holds then tasks.save(parent, "holds", 0) end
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
  local task = tasks.load(dependent.id)
  if not task or task.status ~= "waiting" or task.round ~= dependent.round then return end
  -- After a failover a parent can end twice.
  if redis.call("SETBIT", heard_from(task.parents), dependent.index, 1) == 1 then return end
  local fatal = ending.status ~= "succeeded" and not task.allow_failure
  if not fatal and (tasks.increase(task, "pending", -1) > 0 or task.follows) then return end
  redis.call("ZREM", key.waiting .. task.queue, task.entry)
  if not fatal then return enqueue.at(task, number(task.due)) end
  local reason = "Its parent " .. ending.parent .. " " .. ENDINGS[ending.status]
  local detail = ending.cause and ": " .. ending.cause or "."
  finish.fail_unrun(task, finish.own_error("DependencyFailed", reason .. detail))
end

local function let_go(message)
  local parent = tasks.load(message.id)
  if parent and number(parent.holds) > 0 then
    tasks.increase(parent, "holds", -1)
    finish.set_lifetime(parent)
  end
end

-- Calls `act` for the next few of a dependent's parents.
local function each_parent(work, act)
  local lines, read = redis.call("GETRANGE", work.parents, work.offset, work.offset + 4095), 0
  work.steps = 0
  for target, id, after in lines:gmatch("(%d+) ([^\n]+)\n()") do
    act(target, id)
    work.steps, read = work.steps + 1, after - 1
  end
  work.offset, work.is_unfinished = work.offset + read, #lines == 4096
end

-- These two go by the same names as the work of sending them to each parent.
function MESSAGES.watch(work)
  if not work.parents then return watch(work) end
  each_parent(work, function(target, id)
    work.dependent.index = work.dependent.index + 1
    send(target, {kind = "watch", id = id, dependent = work.dependent, hold = work.hold})
  end)
end

function MESSAGES.let_go(work)
  if not work.parents then return let_go(work) end
  each_parent(work, function(target, id) send(target, {kind = "let_go", id = id}) end)
  if not work.is_unfinished then redis.call("DEL", work.parents, heard_from(work.parents)) end
end

function MESSAGES.tell(work)
  local dependents = redis.call("LPOP", work.list, 125) or {}
  for _, dependent in ipairs(dependents) do tell(cjson.decode(dependent), work.ending) end
  work.steps, work.is_unfinished = #dependents, #dependents == 125
end

function dependencies.wait_for_parents(task, hold)
  local count = redis.call("HGET", task.hash, "parent_count")
  tasks.save(task, "status", "waiting", "round", tasks.new_ticket(), "pending", count)
  redis.call("ZADD", key.waiting .. task.queue, tonumber(task.round, 16), task.entry)
  local dependent = {shard = shard, id = task.id, round = task.round, index = -1}
  redis.call("DEL", heard_from(task.parents))
  deferred.add({kind = "watch", parents = task.parents, offset = 0, dependent = dependent, hold = hold})
end

local function load_from_line(id)
  local fields, expires = use("results").find(id)
  if not fields then return nil end
  redis.call("HSET", key.task .. id, "rare", 1, "keep_until", expires, unpack(fields))
  return tasks.load(id)
end

-- Keeps the task for a minute, for a dependent that is about to be added. Returns whether it exists.
function dependencies.expect(id)
  local task = tasks.load_to_change(id) or load_from_line(id)
  if not task then return false end
  tasks.save(task, "expected", number(task.expected) + 1, "expected_until", now + 60000)
  finish.set_lifetime(task)
  return true
end
