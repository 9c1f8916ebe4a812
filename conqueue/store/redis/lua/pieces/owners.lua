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

-- Of living workers, the latest to start has the say over a schedule.
local function is_overruled(schedule, age_ms)
  local found = redis.call("HMGET", schedule, "recorder", "recorded")
  return found[1] and redis.call("ZSCORE", key.leases, found[1]) and now - age_ms < tonumber(found[2])
end
