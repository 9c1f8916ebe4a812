--use clock
-- A rate's log has the time of each claim in the last window, so that no window can hold more.
-- Times are rounded down, hence the extra millisecond.

-- Returns how many claims the rate allows now, and when it will next allow one more.
local function rate_room(log, rate)
  redis.call("ZREMRANGEBYSCORE", log, "-inf", now - rate[2] - 1)
  local used = redis.call("ZCARD", log)
  if used == 0 then return rate[1] end
  local index = math.max(0, used - rate[1])
  local claimed_at = tonumber(redis.call("ZRANGE", log, index, index, "WITHSCORES")[2])
  if claimed_at > now + 1 then -- the clock has stepped back, so the log steps back with it
    local last = redis.call("ZRANGE", log, -1, -1, "WITHSCORES")[2]
    redis.call("ZUNIONSTORE", log, 1, log, "WEIGHTS", string.format("%.17g", now / last))
    redis.call("PEXPIRE", log, rate[2] + 1000)
    claimed_at = claimed_at + now - last
  end
  return rate[1] - used, math.ceil(claimed_at) + rate[2] + 1
end

local claims_logged = 0

local function log_claims(log, rate, count)
  local items = {}
  for i = 1, count do
    claims_logged = claims_logged + 1
    items[2 * i - 1], items[2 * i] = now, time[1] .. "." .. time[2] .. "." .. claims_logged
  end
  redis.call("ZADD", log, unpack(items))
  redis.call("PEXPIRE", log, rate[2] + 1000)
end
