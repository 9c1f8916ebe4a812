-- Close a group. Inputs: id. Replies "closed", "abandoned" if that comes too late, or "unknown".
--use even_when_full, chores, groups, once
return once.run(function()
  local group = groups.load(args.id)
  if not group then return "unknown" end
  groups.close(group)
  local stopped = redis.call("HGET", group.hash, "stopped")
  chores.follow_up()
  return stopped == "abandoned" and stopped or "closed"
end)
