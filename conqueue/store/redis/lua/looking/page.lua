-- List some of a queue's tasks. Inputs: queue, place, priority, offset, count, stem; anchor, the id
--   that was at that offset, so that a listing skips nothing when tasks before it leave.
-- Replies {ids, how many the place has, next offset, next anchor if this is not the last page}.
--use causes, holders, levels, listed, lists, records
local queue, anchor = args.queue, args.anchor and MARK .. args.anchor

local stale = {} -- by position in the page

local function from_list(list)
  if not lists.call("LLEN", list) then return {}, 0, 0 end
  local offset = args.offset
  if anchor and redis.call("LINDEX", list, offset) ~= anchor then
    offset = redis.call("LPOS", list, anchor, "MAXLEN", offset + 10000) or 0
  end
  local items = args.count > 0 and redis.call("LRANGE", list, offset, offset + args.count) or {}
  local inspect = args.place == "ready" and listed.inspect or listed.failed_entry
  for i, item in ipairs(items) do items[i], stale[i] = inspect(item, offset + i - 1, queue, args.priority) end
  return items, offset, redis.call("LLEN", list)
end

local function from_sorted_set(set, member)
  local offset = anchor and (redis.call("ZRANK", set, member) or 0) or args.offset
  local entries = redis.call("ZRANGE", set, offset, offset + args.count)
  for i, item in ipairs(entries) do entries[i] = item:match("\1.*") end
  return entries, offset, redis.call("ZCARD", set)
end

local PLACES = {}

function PLACES.ready() return from_list(levels.list(queue, args.priority)) end

function PLACES.failed()
  if args.group then return from_sorted_set(causes.members(queue, args.group), anchor) end
  return from_list(key.ready .. queue .. FAILED_SUFFIX)
end

function PLACES.scheduled()
  local record = anchor and redis.call("HGET", key.tasks, anchor)
  local ticket = record and records.read(record).ticket or anchor and redis.call("HGET", key.task .. args.anchor, "ticket")
  return from_sorted_set(key.scheduled .. queue, ticket and ticket .. anchor or "")
end

function PLACES.keyed() return from_sorted_set(key.keyed .. queue, anchor) end
function PLACES.suspects() return from_sorted_set(key.suspects .. queue, anchor) end
function PLACES.waiting() return from_sorted_set(key.waiting .. queue, anchor) end

-- Claims change by the millisecond and are bounded by the fleet, so they come in one page,
-- unless the caller wants `exact` pages.
function PLACES.running()
  local entries = {}
  for _, claim in ipairs(holders.find("")) do
    if claim.queue == queue then
      for entry in claim.text:gmatch(ENTRY) do entries[#entries + 1] = entry end
    end
  end
  if not args.exact then args.count = #entries end
  local page = {}
  for i = 1, args.count do page[i] = entries[args.offset + i] end
  return page, args.offset, #entries
end

local entries, offset, size = PLACES[args.place]()
local ids = {}
for i = 1, math.min(#entries, args.count) do
  if not stale[i] then ids[#ids + 1] = entries[i]:sub(2) end
end
local following = entries[args.count + 1]
return {ids, size, offset + args.count, following and following:sub(2)}
