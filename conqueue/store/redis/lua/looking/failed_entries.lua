-- Read part of a queue's failed list. Inputs: queue, start, count. Replies {entries, the list's length}.
--use lists
local list = key.ready .. args.queue .. FAILED_SUFFIX
return {lists.call("LRANGE", list, args.start, args.start + args.count - 1) or {}, lists.call("LLEN", list) or 0}
