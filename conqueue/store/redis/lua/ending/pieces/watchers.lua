-- Who waits for which of a queue's tasks. It is an index beside them, so a record stays a record.
function watchers.add(queue, entry, name)
  local known = redis.call("HGET", key.watchers .. queue, entry) or ""
  if not known:find(name, 1, true) then redis.call("HSET", key.watchers .. queue, entry, known .. " " .. name) end
end

function watchers.tell(queue, entries)
  for i, names in ipairs(redis.call("HMGET", key.watchers .. queue, unpack(entries))) do
    if names then
      for name in names:gmatch("%S+") do redis.pcall("PUBLISH", channel.ended .. name, entries[i]:sub(2)) end
      redis.call("HDEL", key.watchers .. queue, entries[i])
    end
  end
end
