-- What a durable task forgets when it is tried again. An attempt's error lists the saved exceptions
-- that ended it, as `forget`, and names the steps that raised and saved nothing, as `raised`.
--use deferred, steps

-- Its step is kept if another try of that child may still help. Otherwise a new child is spawned.
local function forget_failure_of_child(task, step_id, step)
  local latest = steps.get(task.id, "+" .. step_id) or step
  steps.drop(task.id, step_id)
  if latest.status == "s" then
    steps.put(task.id, step_id, latest)
  elseif latest.status == "f" then
    step.status, step.ended, step.value = "w", "0", ""
    steps.put(task.id, step_id, step)
    local parent = cjson.encode({shard = shard, id = task.id, step = step_id})
    deferred.send(deferred.shard_in(step.about), {kind = "rejoin", id = step.about, parent = parent})
  else
    redis.call("HINCRBY", key.steps .. task.id, "#respawns", 1)
  end
end

local function is_child(step_id)
  return step_id:sub(2, 2) == "c"
end

function forgetting.exceptions(task, error_json)
  for _, step_id in ipairs(cjson.decode(error_json or "{}").forget or {}) do
    local step = steps.get(task.id, step_id)
    if step and step.status ~= "w" and step.status ~= "s" then
      if is_child(step_id) then forget_failure_of_child(task, step_id, step) else steps.drop(task.id, step_id) end
    end
  end
end

local function read_orders(id)
  local orders = {}
  for _, field in ipairs(redis.call("HKEYS", key.steps .. id)) do
    if steps.is_step(field) then orders[field] = tonumber(steps.get(id, field).order) end
  end
  return orders
end

-- Forgets the first step of that name and all after it. Returns false if the task has had no such step.
function forgetting.from_step(task, name, error_json)
  local orders, first, first_id = read_orders(task.id), math.huge, nil
  for step_id, order in pairs(orders) do
    if order < first and steps.name_of(step_id) == name then first, first_id = order, step_id end
  end
  local is_known = first_id
  for _, raised in ipairs(cjson.decode(error_json or "{}").raised or {}) do is_known = is_known or raised == name end
  if not is_known then return false end

  local is_before_the_cursor = first_id and first_id:sub(1, 1) == "p"
  if first_id then -- what it emitted from there on, it emits again
    redis.call("HSET", key.steps .. task.id, "#emits " .. first_id:sub(1, 1), steps.get(task.id, first_id).emits)
  end
  for step_id, order in pairs(orders) do
    if order >= first or (is_before_the_cursor and step_id:sub(1, 1) == "r") then
      local step = steps.drop(task.id, step_id)
      if is_child(step_id) and step.status == "w" then deferred.cancel(deferred.shard_in(step.about) .. " " .. step.about) end
    end
  end
  if is_before_the_cursor then redis.call("HDEL", key.steps .. task.id, "#cursor", "#emits r", "#emits !r") end
  redis.call("HINCRBY", key.steps .. task.id, "#epoch", 1)
  return true
end
