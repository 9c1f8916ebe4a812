--use clock
-- A schedule that is declared in code has owners: the workers that have that code.
local function living_owners(owners)
  local living = {}
  for worker in owners:gmatch("%S+") do
    if redis.call("ZSCORE", key.leases, worker) then living[#living + 1] = worker end
  end
  return living
end

-- Takes what HMGET gave for "owners".
local function is_wanted(owners)
  return not owners or #living_owners(owners) > 0
end
