-- A task has been found at fault, so send some of the suspects that wait back to their queues.
-- Each is cleared only once: with many bad tasks, the search must not start afresh for each.
-- Replies 1 if there may be more, else 0.
--use even_when_full, enqueue, suspects, tasks
redis.call("HDEL", key.meta, "solved") -- here and not in upkeep.lua, whose reply may be lost
local cleared, looks = 0, 2000
for _, queue in ipairs(redis.call("SMEMBERS", key.suspected)) do
  for _, entry in ipairs(redis.call("ZRANGE", key.suspects .. queue, 0, looks, "REV")) do
    local task = tasks.load(entry:sub(2))
    if task and not task.crashes and not task.cleared then
      suspects.leave(queue, entry)
      suspects.clear(task)
      tasks.save(task, "cleared", 1)
      enqueue.now(task, true)
      cleared = cleared + 1
      if cleared == 250 then return 1 end
    end
    looks = looks - 1
  end
  if looks <= 0 then break end
end
return 0
