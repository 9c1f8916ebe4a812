-- How much a child could claim from a queue now.
local function count_ready(queue)
  return redis.call("LLEN", key.ready .. queue)
end
