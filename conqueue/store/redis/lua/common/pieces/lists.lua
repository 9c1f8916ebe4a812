-- A queue's two lists have names that other programs use too, and one may have stored something
-- else there. That key is left alone. The list reads as empty, its tasks wait, and upkeep says why.
lists.not_a_list = nil -- the last such key that was met

-- Replies as redis.call does, or nil if the key is no list.
function lists.call(command, list, ...)
  local reply = redis.pcall(command, list, ...)
  if type(reply) ~= "table" or not reply.err then return reply end
  lists.not_a_list = list
end

function lists.refusal(list)
  return {err = "REFUSED its key " .. list .. " is not a list; rename that key, or change PREFIX"}
end
