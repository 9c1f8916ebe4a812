-- Makes a call harmless to send again. Each sender numbers its calls; the marker outlives every
-- retry. Writing it is also the script's first write, which a full Redis refuses, and gives WAIT
-- something to wait for on a repeat.
local function already_ran(sender, call)
  local last = redis.call("SET", key.sent .. sender, call, "PX", "30000", "GET")
  if not last or tonumber(last) < tonumber(call) then return false end
  redis.call("SET", key.sent .. sender, last, "KEEPTTL")
  return true
end
