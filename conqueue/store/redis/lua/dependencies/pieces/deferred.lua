-- Work on dependencies that can be too long for one script, such as telling 100,000 dependents,
-- waits in a list. finish.lua adds to it when a task ends, and dependencies.lua works it off.
--use tasks
deferred.added = false

function deferred.add(work)
  redis.call("RPUSH", key.chores, cjson.encode(work))
  deferred.added = true
end

-- What a dependent is told about a parent that has ended.
function deferred.ending_of(task)
  local cause = task.status == "failed" and redis.call("HGET", task.hash, "cause") or nil
  -- Along a chain, each message would otherwise quote all the ones before it.
  if cause and cause:find("^DependencyFailed") then cause = "DependencyFailed" end
  return {parent = task.id, status = task.status, cause = cause}
end

function deferred.tell_dependents(task)
  if not task.holds or redis.call("EXISTS", key.dependents .. task.id) == 0 then return end
  -- The list is moved aside, since a retried task can gain new dependents meanwhile.
  local list = key.dependents .. task.id .. MARK .. tasks.new_ticket()
  redis.call("RENAME", key.dependents .. task.id, list)
  deferred.add({kind = "tell", list = list, ending = deferred.ending_of(task)})
end
