-- The bytes of entries and records, as lib/layout.py describes them.
local MARK, ENTRY_BYTES, BUCKET_BYTES, MAX_PLAIN_BYTES = "\1", 29, 13, 4096

local function make_record(added, kind, queue, data)
  return added .. kind .. queue .. " " .. data
end

-- Returns the time added, the kind, the queue and the payload.
local function read_record(record)
  local space = record:find(" ", 15, true)
  return record:sub(1, 13), record:sub(14, 14), record:sub(15, space - 1), record:sub(space + 1)
end

local function is_entry(item)
  return #item <= 1025 and item:find("^\1[^%z\1-\31]+$") ~= nil
end

local function each_entry(joined)
  return joined:gmatch("\1[^\1]+")
end
