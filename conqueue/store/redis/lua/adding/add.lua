-- Add tasks that are large, or have options that Redis must act on.
-- Inputs: queue, kind, ids, and what lib/options.py gives; each, the fields that every task has of
--   its own; added_by, the task whose handler adds them, and added_in, its claim if that is a batch
--   handler; then the parents; then the payloads. For members of a group, this is the group's shard,
--   and there are also target, theirs; and by_member, if one of its members adds them.
-- Replies {the ids, whether each is new, the time}. A task that was there already keeps its id.
-- For a group that takes no more members, it replies with its status or "unknown".
--use adding, lists, once, records
if not lists.call("LLEN", key.ready .. args.queue) then return lists.refusal(key.ready .. args.queue) end
local ids, each, is_recent = args.ids, args.each, args.priority or args.debounce_ms
args.ids, args.each = nil, nil -- the rest may travel with each task
for _, spec in ipairs(each or {}) do
  for name, value in pairs(args) do spec[name] = spec[name] or value end
  is_recent = is_recent or spec.priority
end
if is_recent and records.are_format_1() then return records.refusal("priority and debounce") end

return once.run(function()
  local store, parents, are_new, payloads = adding.store, next_argument(), {}, {}
  if args.member_of then
    local group = use("groups").load(args.member_of)
    local refusal = use("groups").refusal(group)
    if refusal then return refusal end
    if not args.by_member then use("groups").stay_open(group) end
    store = function(...) return use("arrivals").enrol(group, ...) end
  end
  redis.call("SADD", key.queues, args.queue)
  for i = 1, #ids do payloads[i] = next_argument() end
  local first, last, step = 1, #payloads, 1
  if args.at_front and not args.debounce_ms then first, last, step = last, first, -1 end -- so that they keep their order
  for i = first, last, step do
    local id, is_new = store(each and each[i] or args, ids[i], payloads[i], parents)
    ids[i], are_new[i] = id, is_new or false
  end
  if loaded.deferred then use("chores").follow_up() end
  return {ids, are_new, NOW}
end)
