-- When a process dies under many tasks, nobody knows which was at fault. None is charged, and at
-- first they run again as before, since most deaths are no task's fault. A task that meets more
-- deaths becomes a *suspect*, and each further one halves the room in which it may run:
--   company  how many suspects may share its child
--   crowd    after deaths of whole workers: how many of a worker's children may run such suspects
-- So the one at fault ends up alone, and only then is it charged. Suspects wait in a sorted set of
-- their own, by company, and so hold up no other task.
--use tasks
function suspects.leave(queue, entry)
  redis.call("ZREM", key.suspects .. queue, entry)
  if redis.call("EXISTS", key.suspects .. queue) == 0 then redis.call("SREM", key.suspected, queue) end
end

-- `death` has the company that the task had, and the crowd if a whole worker died.
function suspects.narrow(task, claim, death)
  if tasks.increase(task, "suspicion") <= (death.crowd and 2 or 1) then return end
  -- Small batches cost quick tasks little, so those are narrowed faster.
  local serial = claim.flags:find("s")
  local company = math.min(task.company or death.company, death.company)
  tasks.save(task, "company", math.ceil(company / (serial and 4 or 2)))
  if death.crowd and (serial or task.company == 1) then
    local crowd, half = math.min(task.crowd or death.crowd, death.crowd), 1
    while 2 * half < crowd do half = 2 * half end -- a power of two: see worker/child/crowd.py
    tasks.save(task, "crowd", half)
  end
end

function suspects.is_alone(task, death)
  if not death.crowd then return death.company == 1 end
  return (task.company == "1" and task.crowd == "1") or (death.only and task.suspicion)
end

function suspects.clear(task)
  if task.suspicion or task.company then tasks.unset(task, "suspicion", "company", "crowd") end
end
