-- Makes a task small while it waits, as a million may. Redis packs a hash whose values all have at
-- most 64 bytes into a quarter of the room. So the longer ones move to the hash of the task's steps,
-- and its field "shelved" names them. Whatever ends the wait brings them back first.
--use tasks
local PACKED_BYTES = 64

function shelf.put_away(task)
  if redis.call("HSTRLEN", task.hash, "data") > MAX_RECORD_BYTES then return end -- it would save little
  local all, short, long, names = redis.call("HGETALL", task.hash), {}, {}, {}
  for i = 1, #all, 2 do
    local is_long = #all[i + 1] > PACKED_BYTES and all[i] ~= "queue"
    local list = is_long and long or short
    list[#list + 1], list[#list + 2] = is_long and "#own " .. all[i] or all[i], all[i + 1]
    names[#names + 1] = is_long and all[i] or nil
  end
  if not names[1] then return end
  redis.call("HSET", key.steps .. task.id, unpack(long))
  redis.call("DEL", task.hash) -- Redis never packs a hash again
  redis.call("HSET", task.hash, "shelved", table.concat(names, " "), unpack(short))
end

function shelf.get(id, name)
  return redis.call("HGET", key.steps .. id, "#own " .. name)
end

function shelf.bring_back(task)
  for name in (redis.call("HGET", task.hash, "shelved") or ""):gmatch("%S+") do
    local value = shelf.get(task.id, name)
    if value then tasks.save(task, name, value) end
    redis.call("HDEL", key.steps .. task.id, "#own " .. name)
  end
  redis.call("HDEL", task.hash, "shelved")
end
