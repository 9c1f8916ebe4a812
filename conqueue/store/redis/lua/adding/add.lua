-- Add tasks that are large, or have options that Redis must act on.
-- Inputs: queue, kind, ids, and what lib/options.py gives; added_by, the task whose handler adds
--   them; then the parents; then the payloads.
-- Replies {the ids, whether each is new, the time}. A task that was there already keeps its id.
--use adding, lists, once
if not lists.call("LLEN", key.ready .. args.queue) then return lists.refusal(key.ready .. args.queue) end
return once.run(function()
  redis.call("SADD", key.queues, args.queue)
  local parents, ids, are_new, payloads = next_argument(), {}, {}, {}
  for i = 1, #args.ids do payloads[i] = next_argument() end
  local first, last, step = 1, #payloads, 1
  if args.at_front then first, last, step = last, first, -1 end -- so that they keep their order
  for i = first, last, step do
    local id, is_new = adding.store(args, args.ids[i], payloads[i], parents)
    ids[i], are_new[i] = id, is_new or false
  end
  if loaded.deferred then use("chores").follow_up() end
  return {ids, are_new, NOW}
end)
