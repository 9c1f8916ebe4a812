-- Goes through a list or a sorted set in steps, between which anything may join it or leave it. A walk
-- meets each item that stays all the while, and may meet one twice. Its *bookmark* says where to go on.
-- scanning.py has a bookmark's fields.
--
-- A list keeps its order, but its positions shift. So a bookmark has a few *anchors*: an item, where it
-- was, how many were left from there on, and a *stamp*, which differs if the item has left and come back.
-- The walk goes on from the first anchor that still holds, or else starts again. A task that is handed back keeps
-- its stamp, and may then lie ahead of more tasks than before. So a bookmark also has the walk's last item.
--use lists, spans
local NEARBY, FAR = 2000, 10000

local function position_of(list, anchor, size)
  if redis.call("LINDEX", list, anchor.at) == anchor.item then return anchor.at end
  if anchor.at > FAR then -- LPOS starts at an end, which is slow in a list of a million
    local start = math.min(anchor.at, size) - NEARBY
    for i, item in ipairs(spans.range(list, math.max(0, start), NEARBY)) do
      if item == anchor.item then return math.max(0, start) + i - 1 end
    end
  end
  return anchor.at > size / 2 and redis.call("LPOS", list, anchor.item, "RANK", -1, "MAXLEN", math.ceil(size / 2))
    or redis.call("LPOS", list, anchor.item, "MAXLEN", anchor.at + FAR)
end

-- How many items there are from `at` up to the one that was the walk's last, if that is still near the end.
local function count_up_to(list, last, at, stamp_at)
  local its_position = redis.call("LPOS", list, last.item, "RANK", -1, "MAXLEN", FAR)
  return its_position and stamp_at(last.item, its_position) == last.stamp and its_position - at + 1 or 0
end

-- Returns a walk, with `at` and `left`. stamp_at(item, position) returns the stamp, and then the item, which
-- it may replace.
function walks.in_list(list, bookmark, stamp_at)
  local size = lists.call("LLEN", list) or 0
  local walk = {at = 0, left = size, patience = bookmark and bookmark.patience or 2 * size + FAR}
  if not bookmark or size == 0 then return walk end
  if bookmark.anchors[1].at == 0 then
    walk.left = math.min(bookmark.anchors[1].left, size)
    return walk
  end
  for _, anchor in ipairs(bookmark.anchors) do
    local at = position_of(list, anchor, size)
    if at and stamp_at(anchor.item, at) == anchor.stamp then
      local left = math.max(anchor.left, count_up_to(list, bookmark.last, at, stamp_at))
      walk.at, walk.left = at, math.min(left, size - at)
      return walk
    end
  end
  -- Workers may overtake it again and again. By the time that its patience ends, they have taken far
  -- more than the list had at first.
  walk.patience = walk.patience - math.max(1, bookmark.anchors[#bookmark.anchors].left - bookmark.anchors[1].left)
  if walk.patience <= 0 then walk.left = 0 end
  return walk
end

-- The bookmark of a walk that has passed `count` items, of which `stayed` are still there. False at its end.
function walks.after(list, walk, count, stayed, stamp_at)
  if count == 0 or count >= walk.left then return false end
  if walk.at + stayed == 0 then -- it has removed all that it passed
    return {anchors = {{at = 0, left = walk.left - count}}, patience = walk.patience}
  end
  local anchors, left = {}, walk.left - count + stayed
  local function anchor_at(offset)
    local stamp, item = stamp_at(redis.call("LINDEX", list, walk.at + offset), walk.at + offset)
    return {item = item, at = walk.at + offset, left = left - offset, stamp = stamp}
  end
  for i, offset in ipairs(stayed > 1 and {stayed, stayed - 1, 0} or {stayed}) do anchors[i] = anchor_at(offset) end
  return {anchors = anchors, last = anchor_at(left - 1), patience = walk.patience}
end

-- A sorted set's bookmark has the next member with its score, and the highest score and ticket that there
-- were at first. A debounced task moves to a later place with no change of status. So a walk also meets
-- newer members, up to `spare` of them, and then passes over the rest quickly.
-- It calls `meet` for up to `most` entries, until that returns true. Returns the bookmark, or false at its end.
function walks.through_set(set, bookmark, most, wants_newer, meet)
  local last = redis.call("ZRANGE", set, -1, -1, "WITHSCORES")[2]
  if not last then return false end
  local mark, at = bookmark, 0
  if not mark then
    local spare = wants_newer and redis.call("ZCARD", set) + NEARBY or 0
    mark = {last = last, ticket = number(redis.call("HGET", key.meta, "tickets")), spare = spare}
  elseif tonumber(redis.call("ZSCORE", set, mark.member) or "") == tonumber(mark.score) then
    at = redis.call("ZRANK", set, mark.member)
  else
    at = redis.call("ZCOUNT", set, "-inf", "(" .. mark.score)
  end
  local newer_from, stop = redis.call("ZCOUNT", set, "-inf", mark.last), at + FAR
  local members, passed = {}, 0
  while #members < most and at + passed < stop do
    local some = redis.call("ZRANGE", set, at + passed, at + passed + most - #members - 1)
    for _, member in ipairs(some) do
      local is_beyond, ticket = at + passed >= newer_from, member:match("^(%x+)\1")
      local is_newer = is_beyond or (ticket and tonumber(ticket, 16) > mark.ticket)
      if is_beyond and mark.spare == 0 then stop = nil break end
      if not is_newer or mark.spare > 0 then members[#members + 1] = member end
      if is_newer and mark.spare > 0 then mark.spare = mark.spare - 1 end
      passed = passed + 1
    end
    if not (stop and some[1]) then break end
  end
  local following = stop and redis.call("ZRANGE", set, at + passed, at + passed)[1]
  for i, member in ipairs(members) do
    if meet(member:match("\1.*"), member) and members[i + 1] then following = members[i + 1] break end
  end
  if not following then return false end
  -- What `meet` did may have taken it out.
  mark.member, mark.score = following, redis.call("ZSCORE", set, following) or mark.score or "-1e18"
  return mark
end
