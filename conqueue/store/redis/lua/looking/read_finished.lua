-- Read what some lines of list_finished.lua point to, as much as fits in about MOST_BYTES.
-- Inputs: queue, status, lines. Replies, for each line that it got to, with result lines; or
-- with the values of FIELDS, for a task that has a hash of its own; or with "", if that has gone.
--use errors, results
local FIELDS = {"kind", "data", "type", "key", "meta", "errors", "queue", "status", "ended"} -- as in finished.py
local MOST_BYTES = 400 * 1024
local LINE_BYTES = 1000 -- about as many as could be read in the time of a line's commands
local bytes, READERS = 0, {}

-- It leaves out the result, since Lua would hash those bytes again as it joins the lines.
local function follow(pointer)
  local line = results.follow(pointer)
  local ticket = line:match("^[^\4]*\4[^\4]*\4")
  local tab = ticket and line:find("\t", #ticket, true)
  bytes = bytes + #line
  return ticket and ticket .. "null" .. (tab and line:sub(tab) or "\n") or ""
end

function READERS.b(place)
  local name, start, ends = place:match("^(%x+) (%d+) (%d+)$")
  local lines = redis.call("GETRANGE", key.results .. name, start, ends - 1)
  if lines:find("\6", 1, true) then lines = lines:gsub("[^\n]*\n", follow) end
  bytes = bytes + #lines
  return lines
end

function READERS.a(id, ended)
  local found, fields = results.find(id, true) or {}, {}
  for i = 1, #found, 2 do fields[found[i]] = found[i + 1] end
  if fields.queue ~= args.queue or tonumber(fields.started) > tonumber(ended) then return "" end
  bytes = bytes + #fields.line + 2 * LINE_BYTES
  return MARK .. id .. fields.line .. "\n"
end

function READERS.h(id, ended)
  local found = redis.call("HMGET", key.task .. id, unpack(FIELDS))
  local count, queue, status, its_ended = tonumber(found[6]), unpack(found, 7)
  if queue ~= args.queue or status ~= args.status or its_ended ~= ended then return "" end
  found[6] = count and redis.call("HGET", key.task .. id, errors.field(count)) or false
  for _, value in ipairs(found) do bytes = bytes + #(value or "") end
  return found
end

local reply = {}
for i, line in ipairs(args.lines) do
  local ended, kind, place = line:match("^(%d+) %d+ (.)(.*)$")
  reply[i] = READERS[kind](place, ended)
  bytes = bytes + LINE_BYTES
  if bytes > MOST_BYTES then break end
end
return reply
