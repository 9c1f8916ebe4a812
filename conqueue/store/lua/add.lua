-- Add tasks that are large or have options.
-- Inputs: queue, kind, ids, and what lib/options.py gives; added_by, the task whose handler adds
--   them; then the parents; then the payloads.
-- Replies with the ids: for a task that was there already, that one's.
--use once, add
if not call_list("LLEN", key.ready .. args.queue) then return refuse_list(not_a_list) end
return once(function()
  redis.call("SADD", key.queues, args.queue)
  local parents, ids, payloads = next_argument(), {}, {}
  for i = 1, #args.ids do payloads[i] = next_argument() end
  local first, last, step = 1, #payloads, 1
  if args.at_front then first, last, step = last, first, -1 end -- so that they keep their order
  for i = first, last, step do ids[i] = add(args, args.ids[i], payloads[i], parents) end
  follow_up()
  return ids
end)
