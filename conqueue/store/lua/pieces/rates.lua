--use clock
-- A rate's log has the time of each claim in the last window, so that no window can hold more.
-- Times are rounded down, hence the extra millisecond.

-- Returns how many claims the rate allows now, and when it will next allow one more.
local function rate_room(log, rate)
  redis.call("ZREMRANGEBYSCORE", log, "-inf", now - rate[2] - 1)
  local used = redis.call("ZCARD", log)
  if used == 0 then return rate[1] end
  local index = math.max(0, used - rate[1])
  return rate[1] - used, redis.call("ZRANGE", log, index, index, "WITHSCORES")[2] + rate[2] + 1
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
