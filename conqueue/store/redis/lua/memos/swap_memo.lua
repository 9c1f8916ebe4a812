-- Inputs: name, ttl_ms, and old and new, either of which is left out for no memo.
-- Replies "swapped", or "differs" if the memo is neither of them.
--use even_when_full
local memo = key.memo .. args.name
local found = redis.call("GET", memo) or nil
if found ~= args.old and found ~= args.new then return "differs" end
if args.new then
  redis.call("SET", memo, args.new)
  redis.call("PEXPIRE", memo, args.ttl_ms)
else
  redis.call("DEL", memo)
end
return "swapped"
