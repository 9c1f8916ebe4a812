-- Inputs: ids. Replies, for each: nothing if it has no record or hash here; "failed QUEUE", or "dependent QUEUE"
-- if it failed for a parent's sake; or else "other".
local replies = {}
for i, id in ipairs(args.ids) do
  local queue, status, kind, pending = unpack(redis.call("HMGET", key.task .. id, "queue", "status", "kind", "pending"))
  if status == "failed" and kind ~= "g" then
    replies[i] = (number(pending) > 0 and "dependent " or "failed ") .. queue
  else
    replies[i] = (queue or redis.call("HEXISTS", key.tasks, MARK .. id) == 1) and "other" or ""
  end
end
return replies
