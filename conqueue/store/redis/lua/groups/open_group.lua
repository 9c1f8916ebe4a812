-- Make a group, unless this call has made it already. Inputs: id, open_ms, ttl_ms. Replies "opened".
--use groups, records, tasks
if records.are_format_1() then return records.refusal("groups") end
local group = {id = args.id, hash = key.task .. args.id}
tasks.save(group, "kind", "g", "queue", "")
if redis.call("HSETNX", group.hash, "status", "waiting") == 1 then
  tasks.save(group, "added", NOW, "members", 0, "open_ms", args.open_ms, "ttl_ms", args.ttl_ms)
  groups.stay_open(group)
end
return "opened"
