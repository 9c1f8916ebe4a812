-- Save a step and add its child. Inputs: those of fence.lua; step; child, its id; spec, as adding.lua
-- takes it; through, the shard of the child's group or else its own; then its parents and its payload.
-- Replies as fence.lua, or {"saved"}.
--use arrivals, chores, deferred, fence, steps
local refusal, is_new = fence.check()
if not is_new then return refusal or {"saved"} end
fence.count_progress()
steps.put(args.id, args.step, steps.new(args.child))
redis.call("SADD", key.children .. args.id, args.through .. " " .. args.child)
args.spec.parent = cjson.encode({shard = shard, id = args.id, step = args.step})
local message = {kind = args.spec.member_of and "enrol" or "arrive", id = args.child, spec = args.spec}
message.parents = next_argument()
message.data = next_argument()
if args.through == shard then arrivals.MESSAGES[message.kind](message) else deferred.send(args.through, message) end
chores.follow_up()
return {"saved"}
