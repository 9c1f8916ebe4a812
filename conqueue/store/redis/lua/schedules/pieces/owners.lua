-- A schedule that is declared in code has owners: the workers that have that code.
function owners.living(names)
  local living = {}
  for worker in names:gmatch("%S+") do
    if redis.call("ZSCORE", key.leases, worker) then living[#living + 1] = worker end
  end
  return living
end

-- Takes what HMGET gave for "owners".
function owners.is_wanted(names)
  return not names or #owners.living(names) > 0
end

-- Of living workers, the latest to start has the say over a schedule.
function owners.is_overruled(schedule, age_ms)
  local found = redis.call("HMGET", schedule, "recorder", "recorded")
  return found[1] and redis.call("ZSCORE", key.leases, found[1]) and now - age_ms < tonumber(found[2])
end
