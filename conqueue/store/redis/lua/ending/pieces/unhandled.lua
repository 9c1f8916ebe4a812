-- Lists a queue's tasks that wait because no worker could run them, by when they first met that.
-- A task leaves when it is claimed, since that worker may well run it, and when it ends.
function unhandled.join(task)
  redis.call("ZADD", key.unhandled .. task.queue, task.unhandled_since, task.id)
end

function unhandled.leave(task)
  redis.call("ZREM", key.unhandled .. task.queue, task.id)
end
