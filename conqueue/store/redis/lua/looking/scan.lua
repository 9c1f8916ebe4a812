-- Read some of the tasks in one place, for a search. Inputs: queue, place, priority, stem; bookmark, as in
--   walks.lua; most, and most_bytes, after which it stops; failed_by, to leave out later failures.
--   For the place "running" it takes ids instead.
-- Replies {texts, payloads, the next bookmark as JSON, or false}. The texts have <255> between them, and are,
--   for each task: its id, kind, key, meta, last error, and the length of its payload.
--use errors, levels, listed, records, spans, walks
local queue, texts, payloads, bytes = args.queue, {}, {}, 0

-- A task that waits may have it on its shelf.
local function last_error(id, count)
  local name = errors.field(count)
  local stored = redis.call("HGET", key.task .. id, name) or use("shelf").get(id, name)
  local problem = stored and cjson.decode(errors.json_in(stored))
  bytes = bytes + #(stored or "")
  return problem and problem.type .. ": " .. problem.message
end

local function add(id, kind, task_key, meta, problem, data)
  local text = id .. "\255" .. kind .. "\255" .. (task_key or "") .. "\255" .. (meta or "") .. "\255" .. (problem or "")
  texts[#texts + 1], payloads[#payloads + 1] = text .. "\255" .. string.format("%d", #data), data
  bytes = bytes + #text + #data
end

-- These two return whether the step is full.
local function read_failed(entry)
  local id = entry:sub(2)
  local found = redis.call("HMGET", key.task .. id, "ended", "kind", "key", "meta", "cause", "data")
  local ended = tonumber(found[1] or "")
  -- One that failed in the future did so before the clock was set back.
  if ended and (ended <= args.failed_by or ended > now) then add(id, found[2], found[3], found[4], found[5], found[6] or "") end
  return bytes >= args.most_bytes
end

local function read(entry, record)
  local id = entry:sub(2)
  if record then
    local notes, data = records.read(record)
    add(id, notes.kind, notes.key, notes.meta, nil, data)
  else
    local found = redis.call("HMGET", key.task .. id, "kind", "key", "meta", "errors", "data", "shelved")
    for i, name in pairs(found[6] and {[2] = "key", [3] = "meta", [5] = "data"} or {}) do
      found[i] = found[i] or use("shelf").get(id, name)
    end
    if found[1] then add(id, found[1], found[2], found[3], found[4] and last_error(id, found[4]), found[5] or "") end
  end
  return bytes >= args.most_bytes
end

local function through_list(list, stamp_at, meet)
  local walk, count = walks.in_list(list, args.bookmark, stamp_at), 0
  for _, item in ipairs(walk.left > 0 and spans.range(list, walk.at, math.min(walk.left, args.most)) or {}) do
    count = count + 1
    if meet(item, walk.at + count - 1) then break end
  end
  return walks.after(list, walk, count, count, stamp_at)
end

local function through_set(set)
  return walks.through_set(set, args.bookmark, args.most, true, function(entry)
    return read(entry, redis.call("HGET", key.tasks, entry))
  end)
end

local PLACES = {}

function PLACES.ready()
  return through_list(levels.list(queue, args.priority), listed.stamps(queue, args.priority), function(item, at)
    local entry, is_stale, record = listed.inspect(item, at, queue, args.priority)
    return not is_stale and read(entry, record)
  end)
end

function PLACES.failed() return through_list(key.ready .. queue .. FAILED_SUFFIX, listed.failed_stamps(queue), read_failed) end
function PLACES.keyed() return through_set(key.keyed .. queue) end
function PLACES.scheduled() return through_set(key.scheduled .. queue) end
function PLACES.suspects() return through_set(key.suspects .. queue) end
function PLACES.waiting() return through_set(key.waiting .. queue) end

-- Its bookmark is the last id that it has read.
function PLACES.running()
  for _, id in ipairs(args.ids) do
    if read(MARK .. id, redis.call("HGET", key.tasks, MARK .. id)) then return id end
  end
  return args.ids[#args.ids]
end

local bookmark = PLACES[args.place]()
return {table.concat(texts, "\255"), table.concat(payloads), bookmark and cjson.encode(bookmark)}
