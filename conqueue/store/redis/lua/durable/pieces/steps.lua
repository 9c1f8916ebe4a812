-- Reads and writes a durable task's saved steps. They are one hash, which steps.py describes.
function steps.name_of(step_id)
  return step_id:match(" (.*)")
end

function steps.is_step(field)
  return field:find("^[pr]")
end

function steps.get(id, step_id)
  local stored = redis.call("HGET", key.steps .. id, step_id)
  if not stored then return nil end
  local status, order, started, ended, emits, about, at = stored:match("^(.) (%d+) (%d+) (%d+) (%d+) (%S+) ()")
  return {
    status = status, order = order, started = started, ended = ended, emits = emits, about = about, value = stored:sub(at),
  }
end

-- The step in args.step, as it begins. It is not stored yet.
function steps.new(about)
  local emits = redis.call("HGET", key.steps .. args.id, "#emits " .. args.step:sub(1, 1)) or "0"
  local order = string.format("%d", args.call)
  return {status = "w", order = order, started = NOW, ended = "0", emits = emits, about = about or "-", value = ""}
end

function steps.has_room(id, bytes)
  return number(redis.call("HGET", key.steps .. id, "#bytes")) + bytes <= MAX_STEPS_BYTES
end

-- `earlier` is the step as it was stored until now, if it was.
function steps.put(id, step_id, step, earlier)
  local growth = #step.value - (earlier and #earlier.value or 0)
  if growth ~= 0 then redis.call("HINCRBY", key.steps .. id, "#bytes", string.format("%d", growth)) end
  local parts = {step.status, step.order, step.started, step.ended, step.emits, step.about, step.value}
  redis.call("HSET", key.steps .. id, step_id, table.concat(parts, " "))
end

-- Gives a step another status and value, as of now.
function steps.change(id, step_id, step, status, value)
  local earlier = {value = step.value}
  step.status, step.value, step.ended = status, value or "", status == "w" and "0" or NOW
  steps.put(id, step_id, step, earlier)
end

-- Returns the step, if there was one. A child's may have a later outcome beside it: see children.lua.
function steps.drop(id, step_id)
  local step, later = steps.get(id, step_id), steps.get(id, "+" .. step_id)
  local bytes = (step and #step.value or 0) + (later and #later.value or 0)
  if bytes > 0 then redis.call("HINCRBY", key.steps .. id, "#bytes", string.format("%d", -bytes)) end
  redis.call("HDEL", key.steps .. id, step_id, "+" .. step_id, "#emits " .. step_id, "#emits !" .. step_id)
  return step
end
