-- Runs `act` unless this call has run before, and replies with what it returned then, as JSON.
-- Inputs: sender, call. Each sender numbers its calls, and the marker outlives every retry.
function once.run(act)
  local marker = key.sent .. args.sender .. "+"
  local last = redis.call("GET", marker)
  if last then
    local call, rest = last:match("^(%d+) ()")
    if tonumber(call) >= args.call then
      redis.call("PEXPIRE", marker, 30000)
      return last:sub(rest)
    end
  end
  redis.call("SET", marker, "0 null", "PX", 30000) -- the first write, which a full Redis refuses
  local reply = cjson.encode(act())
  redis.call("SET", marker, args.call .. " " .. reply, "PX", 30000)
  return reply
end
