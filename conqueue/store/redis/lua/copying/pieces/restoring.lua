-- Stores a task that a copy brings, by the rules that would have put it where it was. An item has
--   id; fields, those of its hash, less its payload; has_unique, is_last_edit, held_until
--   spec      as adding.lua takes it, if an add could have made the task
--   calls     of a durable task
--   parents   "SHARD ID" lines, or none yet
--   untied, unreleased   its entries for the lists that end_copy.lua works off
--use adding, causes, deferred, dependencies, enqueue, finish, groups, records, shelf, tasks, timers, waits
local function restore_indexes(item, fields)
  local field = fields.unique and records.unique_field(fields.queue, fields.key, fields.unique)
  if item.has_unique then redis.call("HSETNX", key.unique, field, item.id) end
  if item.is_last_edit then redis.call("HSETNX", key.last_edits, field, item.id) end
  if item.held_until and item.held_until > math.max(now, number(redis.call("HGET", key.held .. fields.queue, fields.key))) then
    redis.call("HSET", key.held .. fields.queue, fields.key, item.held_until)
    timers.set_deadline("resume " .. fields.queue .. " " .. fields.key, item.held_until)
  end
  if fields.member_of and not fields.ended then
    local message = {kind = "member_arrives", group = fields.member_of, id = item.id, target = shard, queue = fields.queue}
    deferred.send(deferred.shard_in(fields.member_of), message)
  end
end

local function put_in_place(task, item)
  if task.slot then redis.call("HINCRBY", key.busy .. task.queue, task.key, 1) end
  if task.expires then
    redis.call("HSET", key.queue .. task.queue, "expiring", 1)
    timers.set_deadline("expire " .. task.id, tonumber(task.expires))
  end
  if task.status == "failed" then
    causes.join(task, finish.last_error(task), task.ended)
    finish.list_as_failed(task)
  elseif task.status ~= "waiting" then
    if task.unhandled_since and task.due then use("unhandled").join(task) end
    enqueue.at(task, number(task.due))
  elseif task.waits then
    local wait = cjson.decode(task.waits)
    wait.calls = item.calls
    waits.begin(task, cjson.encode(wait))
  else
    redis.call("ZADD", key.waiting .. task.queue, tonumber(tasks.new_ticket(), 16), task.entry)
  end
end

-- One that waits for none of them only holds them, and ignores their news.
local function tie_to_parents(task, lines)
  redis.call("SET", task.parents, lines)
  if task.status == "waiting" and number(task.pending) > 0 then return dependencies.wait_for_parents(task, true) end
  local dependent = {shard = shard, id = task.id, round = "", index = -1}
  deferred.add({kind = "watch", parents = task.parents, offset = 0, dependent = dependent, hold = true})
end

function restoring.task(item, data)
  local spec, fields = item.spec, item.fields
  local is_taken = fields.unique and redis.call("HEXISTS", key.unique, records.unique_field(fields.queue, fields.key, fields.unique)) == 1
  if spec and not is_taken then
    adding.store(spec, item.id, data)
    return restore_indexes(item, fields)
  end
  restore_indexes(item, fields)

  local task, list = {id = item.id, entry = MARK .. item.id, hash = key.task .. item.id}, {}
  fields.data = data
  fields.parents = item.parents and key.parents .. task.id .. MARK .. tasks.new_ticket() or nil
  for name, value in pairs(fields) do list[#list + 1], list[#list + 2] = name, value end
  tasks.save(task, unpack(list))
  if item.untied then redis.call("RPUSH", key.untied, item.untied) end
  if item.unreleased then redis.call("RPUSH", key.unreleased, item.unreleased) end
  if task.kind == "g" or task.keep_until then return end
  if not item.is_cancelled then put_in_place(task, item) end
  if item.parents and item.parents ~= "" then tie_to_parents(task, item.parents) end
  if item.is_cancelled then finish.unrun(task, "cancelled") end
end

-- `ties` has its id; parents, as lines; parent, as children.lua has it; owes_news, to that one.
function restoring.tie(ties)
  local task = tasks.load(ties.id)
  if not task then return end
  local is_shelved = redis.call("HEXISTS", task.hash, "shelved") == 1
  if is_shelved then shelf.bring_back(task) end
  if ties.parent then tasks.save(task, "parent", ties.parent) end
  if ties.owes_news and tasks.ENDED[task.status] then finish.tell_parent(task) end
  if ties.parents and task.parents and not task.keep_until then tie_to_parents(task, ties.parents) end
  if is_shelved then shelf.put_away(task) end
  local before = task.follows
  if before and (redis.call("HGET", key.task .. before, "follow_up") or shelf.get(before, "follow_up")) ~= task.id then
    use("follow_ups").release(task)
  end
end

function restoring.release(held)
  local task = tasks.load(held.id)
  if not task then return end
  if number(task.holds) > 0 then tasks.increase(task, "holds", -1) end
  finish.set_lifetime(task)
  if task.kind ~= "g" or task.keep_until then return end
  if held.closes then groups.close(task) else groups.stay_open(task) end
end
