-- A debounced add that finds its task started makes a *follow-up*, which takes over the unique string
-- and waits until that task has ended, however it ends. The two name each other, as "follows" and
-- "follow_up", and share a shard. Both are marked "debounced".
--use enqueue, records, tasks
function follow_ups.wait(task, due)
  tasks.save(task, "status", "waiting", "due", due)
  redis.call("ZADD", key.waiting .. task.queue, tonumber(tasks.new_ticket(), 16), task.entry)
end

function follow_ups.release(follow_up)
  tasks.unset(follow_up, "follows")
  if number(follow_up.pending) > 0 then return end -- dependencies.lua lets it go
  redis.call("ZREM", key.waiting .. follow_up.queue, follow_up.entry)
  enqueue.at(follow_up, number(follow_up.due))
end

-- Takes a task that has ended out of its chain. If it was the last, the string goes back to the one
-- before, so that the next add follows too.
function follow_ups.note_ending(task, status)
  local field = records.unique_field(task.queue, task.key, task.unique)
  local before, after = task.follows and tasks.load(task.follows), task.follow_up and tasks.load(task.follow_up)
  tasks.unset(task, "follows", "follow_up")
  if before and after then
    tasks.save(before, "follow_up", after.id)
    tasks.save(after, "follows", before.id)
  elseif before then
    tasks.unset(before, "follow_up")
    redis.call("HSETNX", key.unique, field, before.id)
  elseif after then
    follow_ups.release(after)
  end
  if status == "failed" and not after then
    redis.call("HSETNX", key.last_edits, field, task.id) -- any that is there came later
  elseif redis.call("HGET", key.last_edits, field) == task.id then
    redis.call("HDEL", key.last_edits, field)
  end
end

-- For a failed task that is retried: whether no debounced add has come since, whose work it would undo.
function follow_ups.is_last_edit(task)
  local field = records.unique_field(task.queue, task.key, task.unique)
  return redis.call("HGET", key.last_edits, field) == task.id and redis.call("HDEL", key.last_edits, field)
end
