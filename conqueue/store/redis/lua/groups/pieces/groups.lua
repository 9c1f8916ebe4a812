-- A group is stored as a task of the kind "g" that has no queue, so it is waited for, depended on and
-- kept as a task is. Its id names its *home* shard, which counts every member before that is added.
-- Its own fields:
--   members, and "n STATUS"   how many were added, and how many have ended in each way
--   open_ms                   until it is closed: how long it may stay open after an add
--   stopped                   "cancelled", or "abandoned" if it was not closed in time
--   "in SHARD QUEUE"          where it has had members
-- Only its unfinished members are listed, as "SHARD ID" in the order of their adding. So a member
-- that ends twice, as after a failover, counts once, and a cancel can reach them all.
--use deferred, finish, queues, records, tasks, timers, watchers
local MESSAGES = {}
groups.MESSAGES = MESSAGES
local STATUSES = {"succeeded", "failed", "cancelled", "expired"}

local function field(group, name)
  return redis.call("HGET", group.hash, name)
end

function groups.load(id)
  local group = tasks.load(id)
  return group and group.kind == "g" and group or nil
end

-- Why it takes no more members, if it does not.
function groups.refusal(group)
  if not group then return "unknown" end
  return tasks.ENDED[group.status] and group.status or field(group, "stopped") == "cancelled" and "cancelled" or nil
end

function groups.stay_open(group)
  local open_ms = field(group, "open_ms")
  if open_ms then redis.call("ZREM", key.timeouts, "abandon " .. group.id) end
  if open_ms then timers.set_timeout("abandon " .. group.id, now + open_ms) end
end

-- Returns the id of the member that has the unique string, if another has.
function groups.holder_of_unique(group, spec, id)
  if not spec.group_unique then return nil end
  local unique = records.unique_field(spec.queue, spec.key, spec.group_unique)
  local copied = redis.sha1hex(spec.queue .. "\0" .. (spec.key or "") .. "\0" .. spec.group_unique) -- a copy has only that
  local holders = redis.call("HMGET", key.seen .. group.id, unique, copied)
  if holders[1] or holders[2] then return holders[1] or holders[2] end
  redis.call("HSET", key.seen .. group.id, unique, id)
end

-- Returns false if the task is among its unfinished members already.
function groups.count_in(group, spec, id)
  local place = redis.call("HINCRBY", group.hash, "turns", "1")
  if redis.call("ZADD", key.members .. group.id, "NX", string.format("%d", place), spec.target .. " " .. id) == 0 then return false end
  redis.call("HINCRBY", group.hash, "members", "1")
  return redis.call("HSET", group.hash, "in " .. spec.target .. " " .. spec.queue, "1")
end

local function tell_queues(group, is_dropped)
  for _, name in ipairs(redis.call("HKEYS", group.hash)) do
    local target, queue = name:match("^in (%d+) (.*)")
    local message = target and {kind = "drop_members", group = group.id, queue = queue, is_dropped = is_dropped}
    if target == shard then MESSAGES.drop_members(message) elseif target then deferred.send(target, message) end
  end
end

local function end_if_done(group)
  if tasks.ENDED[group.status] or field(group, "open_ms") or redis.call("EXISTS", key.members .. group.id) == 1 then return end
  local stopped, counts = field(group, "stopped"), {added = number(field(group, "members"))}
  for _, status in ipairs(STATUSES) do counts[status] = number(field(group, "n " .. status)) end
  local status = stopped == "cancelled" and stopped or (stopped or counts.succeeded < counts.added) and "failed" or "succeeded"
  if status == "failed" then
    local reason = stopped and "It was not closed within its open_for, so its producer may have died."
      or string.format("%d of its %d members did not succeed.", counts.added - counts.succeeded, counts.added)
    finish.record_error(group, finish.own_error("GroupFailed", reason), "")
    tasks.save(group, "cause", "GroupFailed: " .. reason)
  end
  local keep_until = string.format("%d", now + field(group, "ttl_ms"))
  tasks.save(group, "status", status, "ended", NOW, "result", cjson.encode(counts), "keep_until", keep_until)
  if stopped == "cancelled" then tell_queues(group, false) end
  redis.call("UNLINK", key.seen .. group.id)
  watchers.tell(group.queue, {group.entry})
  deferred.tell_dependents(group)
  finish.set_lifetime(group)
end

-- With `stopped`, it will not count as succeeded.
function groups.close(group, stopped)
  if stopped then redis.call("HSET", group.hash, "stopped", stopped) end
  redis.call("HDEL", group.hash, "open_ms")
  redis.call("ZREM", key.timeouts, "abandon " .. group.id)
  end_if_done(group)
end

function groups.abandon(id)
  local group = groups.load(id)
  if group and field(group, "open_ms") then groups.close(group, "abandoned") end
end

-- Cancelling many members takes a while, so meanwhile claims drop those that they meet.
function groups.cancel(group)
  if groups.refusal(group) then return "ended" end
  tell_queues(group, true)
  deferred.add({kind = "cancel_members", group = group.id, after = "0"})
  groups.close(group, "cancelled")
  return "done"
end

function MESSAGES.drop_members(message)
  local hash, mark = key.queue .. message.queue, "drops " .. message.group
  local change = message.is_dropped and redis.call("HSET", hash, mark, 1) or -redis.call("HDEL", hash, mark)
  if change ~= 0 and redis.call("HINCRBY", hash, "dropping", change) <= 0 then redis.call("HDEL", hash, "dropping") end
  queues.known[message.queue] = nil
end

function MESSAGES.cancel_members(message)
  local some = redis.call("ZRANGEBYSCORE", key.members .. message.group, "(" .. message.after, "+inf", "WITHSCORES", "LIMIT", 0, 50)
  for i = 1, #some, 2 do deferred.cancel(some[i]) end
  if some[1] then deferred.add({kind = "cancel_members", group = message.group, after = some[#some]}) end
  message.steps = #some / 10
end

-- With no status, they were counted and then found not to be new.
function MESSAGES.members_ended(message)
  local group = groups.load(message.group)
  local count = group and redis.call("ZREM", key.members .. group.id, unpack(message.members)) or 0
  message.steps = 1 + #message.members / 25
  if count == 0 then return end
  redis.call("HINCRBY", group.hash, message.status and "n " .. message.status or "members", message.status and count or -count)
  end_if_done(group)
end

-- A copy has brought it. Its group may have been cancelled, and still waits for it.
function MESSAGES.member_arrives(message)
  local group = groups.load(message.group)
  if group and not tasks.ENDED[group.status] then groups.count_in(group, message, message.id) end
end

-- A member that had failed is retried.
function MESSAGES.member_returns(message)
  local group = groups.load(message.group)
  if groups.refusal(group) or not groups.count_in(group, message, message.id) then return end
  redis.call("HINCRBY", group.hash, "members", -1)
  redis.call("HINCRBY", group.hash, "n failed", -1)
end
