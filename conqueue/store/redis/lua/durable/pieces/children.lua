-- Ties the tasks that a durable task has spawned to it. A child has the field "parent": the JSON of
-- that task's shard, id and step. The parent has a set of the children that may yet run, each "SHARD ID".
-- That is the shard to which the child was sent: its group's, if it has one. Their messages are:
--   child_ended       child to parent, with its outcome, which becomes the value of the step
--   cancel_children   parent to itself, until the set that was moved aside is empty
--   cancel_child      parent to child, by the way that the child took, so that it cannot overtake it
--   rejoin            parent to a failed child: run again, for I have been retried
--use deferred, failed, finish, steps, tasks, waits
local MESSAGES = {}
children.MESSAGES = MESSAGES

-- For a child whose parent may have missed its end, or that could not be added.
function children.tell_again(parent, id)
  local child = tasks.load(id) or {id = id, parent = parent, status = "cancelled"}
  if tasks.ENDED[child.status] then finish.tell_parent(child) end
end

-- The parent may have acted on the first outcome, so that stays. A later one, after a retry of the
-- child, is kept beside it for forgetting.lua.
function MESSAGES.child_ended(message)
  local id, status, value = message.id, message.status, message.value or ""
  if status ~= "f" then -- or else someone may retry it
    local places = {message.shard, deferred.shard_in(message.child), message.through}
    for i, place in ipairs(places) do places[i] = place .. " " .. message.child end
    redis.call("SREM", key.children .. id, unpack(places))
  end
  local step = steps.get(id, message.step)
  if not step or step.about ~= message.child or step.status == "s" then return end
  if not steps.has_room(id, #value) then status, value = (status == "s" or status == "u") and "l" or status, "" end
  if step.status ~= "w" then
    step.value = (steps.get(id, "+" .. message.step) or {value = ""}).value
    return steps.change(id, "+" .. message.step, step, status, value)
  end
  steps.change(id, message.step, step, status, value)
  redis.call("HINCRBY", key.steps .. id, "#ended", 1)
  if status ~= "s" then redis.call("HINCRBY", key.steps .. id, "#failed", 1) end
  waits.look_again(tasks.load(id))
end

function MESSAGES.cancel_children(message)
  local some = redis.call("SPOP", message.set, 50)
  for _, child in ipairs(some) do
    local through, id = child:match("^(%d+) (.*)")
    deferred.send(through, {kind = through == deferred.shard_in(id) and "cancel" or "cancel_child", id = id})
  end
  if #some == 50 then deferred.add(message) end
  message.steps = #some / 5
end

function MESSAGES.cancel_child(message)
  deferred.send(deferred.shard_in(message.id), {kind = "cancel", id = message.id})
end

function MESSAGES.rejoin(message)
  local reply = failed.change(message.id, failed.retry)
  if reply == "unknown" and deferred.pass_on(message) then return end
  if reply ~= "done" then children.tell_again(message.parent, message.id) end
end
