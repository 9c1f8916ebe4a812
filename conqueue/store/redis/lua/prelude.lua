-- Names that every file may use. A script gets only the paragraphs whose names it mentions.

local args = cjson.decode(ARGV[1]) -- the named inputs

local taken = 1 -- payloads and other bytes follow the named inputs
local function next_argument()
  taken = taken + 1
  return ARGV[taken]
end
local function next_arguments(count)
  taken = taken + count
  return {unpack(ARGV, taken - count + 1, taken)}
end

local time = redis.call("TIME") -- the only clock, so that machines need not agree on the time
local NOW = time[1] .. ("00000" .. time[2]):sub(-6, -4) -- Redis is slow to turn a Lua number into text
local now = tonumber(NOW)

local tag = base ~= prefix and base:match("{(%d+)") or nil -- nil on a single Redis
local shard = tag or "0"

local function number(field) return tonumber(field or 0) end
