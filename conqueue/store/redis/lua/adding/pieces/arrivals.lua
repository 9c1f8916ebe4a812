-- Adds the tasks that another shard must record first: a member in its group's, and a child in its
-- parent's. The task travels on from there as a message, and so arrives once, whoever dies:
--   enrol    to a group's home, which counts the task and passes it on
--   arrive   to the shard that keeps the task, which its spec has as `target`
--use adding, deferred, groups
local MESSAGES = {}
arrivals.MESSAGES = MESSAGES

function MESSAGES.arrive(message)
  local spec, id = message.spec, message.id
  redis.call("SADD", key.queues, spec.queue)
  local _, is_new = adding.store(spec, id, message.data, message.parents)
  if not is_new and message.is_counted then deferred.tell_group(spec.member_of, nil, {id}) end
  if not is_new and spec.parent then use("children").tell_again(spec.parent, id) end
  return is_new
end

-- Returns as adding.store does.
function arrivals.enrol(group, spec, id, data, parents)
  local holder = groups.holder_of_unique(group, spec, id)
  if holder then return holder end
  local message = {kind = "arrive", id = id, spec = spec, data = data, parents = parents}
  message.is_counted = groups.count_in(group, spec, id) and true
  if spec.target == shard then return id, MESSAGES.arrive(message) end
  deferred.send(spec.target, message)
  return id, true
end

function MESSAGES.enrol(message)
  local group = groups.load(message.spec.member_of)
  if groups.refusal(group) then return use("children").tell_again(message.spec.parent, message.id) end
  arrivals.enrol(group, message.spec, message.id, message.data, message.parents)
end
