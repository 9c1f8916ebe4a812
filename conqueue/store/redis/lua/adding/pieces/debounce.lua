-- Finds the task for a debounced add, for adding.lua, which then stores the add's options in it.
-- If the holder of its unique string has not started, that task becomes what this add describes, and
-- keeps its id. If it has started, a new task follows it: see follow_ups.lua.
--use deferred, finish, holders, tasks, withdraw
local function has_started(task)
  return task.status == "running" or redis.call("HEXISTS", task.hash, "started") == 1 or holders.of(task.entry)
end

-- If it took on this add's parents, one of those could be waiting for it.
local function may_be_an_ancestor(task, spec)
  return spec.parent_count and number(task.holds) + number(task.expected) > 0
end

local function forget_options(task)
  finish.stop_expiry(task)
  if task.unhandled_since then use("unhandled").leave(task) end
  if task.parents then deferred.add({kind = "let_go", parents = task.parents, offset = 0}) end
  tasks.unset(task, "parents", "parent_count", "pending", "round", "allow_failure")
  tasks.unset(task, "options", "meta", "front", "keep_payload", "priority", "due")
end

-- Returns the task, when it is due, and whether it stays in its place in the queue.
function debounce.task_for(spec, id, data, due, holder)
  local earlier = holder and tasks.load_to_change(holder)
  if earlier then tasks.save(earlier, "debounced", 1) end
  if not earlier or has_started(earlier) or may_be_an_ancestor(earlier, spec) then
    local task = tasks.create(id, spec.added or now, spec.kind, spec.queue, data)
    tasks.save(task, "debounced", 1)
    if earlier then
      tasks.save(task, "follows", earlier.id)
      tasks.save(earlier, "follow_up", id)
    end
    return task, math.max(due, now + spec.debounce_ms)
  end

  due = math.max(due, math.min(now + spec.debounce_ms, earlier.added + (spec.debounce_max_ms or math.huge)))
  -- Behind a backlog, steady edits would otherwise send it to the back again and again.
  local stays = due <= now and earlier.status == "queued" and earlier.priority == spec.priority and not spec.parent_count
  if not stays then withdraw.task(earlier) end
  forget_options(earlier)
  tasks.save(earlier, "kind", spec.kind, "data", data, "edited", NOW)
  return earlier, due, stays
end
