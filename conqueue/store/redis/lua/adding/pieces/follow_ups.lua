-- A debounced add that finds its task started makes a *follow-up*, which takes over the unique string
-- and waits until that task has ended, however it ends. The two name each other, as "follows" and
-- "follow_up", and share a shard.
--use enqueue, records, tasks
function follow_ups.wait(task, due)
  tasks.save(task, "status", "waiting", "due", due)
  redis.call("ZADD", key.waiting .. task.queue, tonumber(tasks.new_ticket(), 16), task.entry)
end

local function release(task)
  local follow_up = tasks.load(task.follow_up)
  tasks.unset(task, "follow_up")
  if not follow_up or follow_up.follows ~= task.id then return end
  tasks.unset(follow_up, "follows")
  if number(follow_up.pending) > 0 then return end -- dependencies.lua lets it go
  redis.call("ZREM", key.waiting .. follow_up.queue, follow_up.entry)
  enqueue.at(follow_up, number(follow_up.due))
end

-- A follow-up that ends first gives the string back, so that the next add follows too.
local function give_back(follow_up)
  local task = tasks.load(follow_up.follows)
  tasks.unset(follow_up, "follows")
  if not task or task.follow_up ~= follow_up.id then return end
  tasks.unset(task, "follow_up")
  redis.call("HSETNX", key.unique, records.unique_field(follow_up.queue, follow_up.key, follow_up.unique), task.id)
end

function follow_ups.note_ending(task)
  if task.follows then give_back(task) else release(task) end
end
