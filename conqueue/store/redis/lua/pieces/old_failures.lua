--use failed, lists
-- FAILED_TTL. A failed list is in order of failure, so only its head is looked at.

-- Does a bounded share. Returns whether there may be more.
local function delete_old_failures(queues, ttl_ms)
  local steps = 0
  for _, queue in ipairs(queues) do
    local list = key.ready .. queue .. FAILED_SUFFIX
    local entry = call_list("LINDEX", list, 0)
    while entry do
      local status, ended = unpack(redis.call("HMGET", key.task .. entry:sub(2), "status", "ended"))
      if status == "failed" and now - ended < ttl_ms then break end
      if steps == 250 then return true end
      steps = steps + 1
      redis.call("LPOP", list)
      if status == "failed" then purge(load(entry:sub(2))) end
      entry = redis.call("LINDEX", list, 0)
    end
  end
  return false
end
