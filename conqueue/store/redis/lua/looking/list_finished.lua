-- Read the newest lines of the lists that finished.py describes.
-- Inputs: queue, status; most, how many in all; before, a cursor, unless this is the first step.
-- Replies {the time, streams}. A stream is {class, 1 if it has more, places}, and its places are
-- {index of the first line, lines}, each from one list, with the newest list first.
--use finished
local before = args.before or {ended = 2 ^ 52, shard = 0, class = 0}

-- How many of its first `high` lines had ended by then.
local function count_until(list, high, latest_ms)
  local function is_later(index)
    return tonumber(redis.call("LINDEX", list, string.format("%d", index)):match("^%d+")) > latest_ms
  end
  if high == 0 or not is_later(high - 1) then return high end
  local low = 0
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_later(middle) then high = middle else low = middle + 1 end
  end
  return low
end

-- The lists of a class that can have anything to give, newest first, each with how many lines.
local function lists_of(class)
  local order = shard - before.shard == 0 and class - before.class or shard - before.shard
  local latest_ms, lists = before.ended - (order > 0 and 1 or 0), {}
  local last, present = finished.period(class, latest_ms), finished.period(class, now)
  for period = math.min(last, present + 1), math.max(0, present - finished.PERIODS), -1 do -- the clock may have gone back
    local list = finished.list(args.queue, args.status, class, period)
    local count = redis.call("LLEN", list)
    if period == last then count = count_until(list, math.min(count, order == 0 and before.index or count), latest_ms) end
    if count > 0 then lists[#lists + 1] = {name = list, count = count} end
  end
  return lists
end

local in_use, streams = {}, {}
for class = finished.LEAST_CLASS, finished.MOST_CLASS do
  local lists = lists_of(class)
  if lists[1] then in_use[#in_use + 1] = {class = class, lists = lists} end
end
for i, one in ipairs(in_use) do
  local room, places = math.ceil(args.most / #in_use), {}
  for _, list in ipairs(one.lists) do
    local first = math.max(0, list.count - room)
    if room > 0 then places[#places + 1] = {first, redis.call("LRANGE", list.name, first, list.count - 1)} end
    room = room - list.count
  end
  streams[i] = {one.class, room < 0 and 1 or 0, places}
end
return {now, streams}
