-- Add tasks that are large. Inputs: sender, call, queue, kind, ids; then the payloads.
-- Replies with the ids.
--use inputs, sent, enqueue
if already_ran(args.sender, args.call) then return args.ids end
redis.call("LLEN", key.ready .. args.queue) -- fails, before any change, if that is no list
redis.call("SADD", key.queues, args.queue)
for _, id in ipairs(args.ids) do
  enqueue(create(id, now, args.kind, args.queue, next_argument()))
end
return args.ids
