local function is_paused(queue)
  return redis.call("HEXISTS", key.queue .. queue, "paused") == 1
end

-- How much a child could claim from a queue now.
local function count_ready(queue)
  local ready = redis.call("LLEN", key.ready .. queue)
  return ready > 0 and not is_paused(queue) and ready or 0
end
