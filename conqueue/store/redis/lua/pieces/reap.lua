--use release
-- Ends the leases that have run out.
--export reap

-- What a dead worker ran, taken before any of its leases is released. Only a single Redis can count
-- that. One shard of a Cluster goes by what the worker had room for.
local function death_of(worker)
  local known = redis.call("GET", key.death .. worker)
  if known then return cjson.decode(known) end
  local about = redis.call("HGET", key.workers, worker)
  local death = {error = own_error("ProcessDied", "The worker " .. worker .. " died or lost its lease."), crowd = 0}
  local children, claims = {}, find_claims(worker .. ".")
  if tag and about and about ~= "" then
    about = cjson.decode(about)
    children, death.running = about.children, about.concurrency
  else
    for _, claim in ipairs(claims) do children[claim.lease] = true end
    death.only = not tag and #claims == 1 and not claims[1].entries:find(MARK, 2, true)
  end
  for _ in pairs(children) do death.crowd = death.crowd + 1 end
  redis.call("SET", key.death .. worker, cjson.encode(death), "PX", 3000)
  return death
end

-- Returns whether there may be more.
local function reap(dead)
  local steps = 0
  for _, lease in ipairs(dead) do
    steps = steps + 5 + release(lease, death_of(worker_of(lease)))
    if steps >= 250 then return true end
  end
end
