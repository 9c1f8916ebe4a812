-- Read some of a task's events. Inputs: id; after, an offset; watcher, who is told of the next.
-- Replies {the offset of the first, the events, 1 if no more will come}; nothing if there is no task.
--use portions, records, results, watchers
local entry, stream = MARK .. args.id, key.stream .. args.id
local queue, ended, cancelled = unpack(redis.call("HMGET", key.task .. args.id, "queue", "ended", "cancelled"))
local record = redis.call("HGET", key.tasks, entry)
if not (queue or record) then return results.task_exists(args.id) and {1, {}, 1} or {} end

local total = number(redis.call("HGET", key.steps .. args.id, "#events"))
local dropped = total - redis.call("LLEN", stream)
local after = math.max(args.after, dropped)
local events = after < total and portions.of(stream, after - dropped) or {}
if args.watcher and not (ended or cancelled or events[1] or records.are_format_1()) then
  redis.call("HDEL", key.meta, "") -- see even_when_full.lua
  watchers.add(queue or records.read(record).queue, entry, args.watcher)
end
return {after + 1, events, (ended or cancelled) and after + #events >= total and 1 or 0}
