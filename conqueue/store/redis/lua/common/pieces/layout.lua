-- The bytes of entries and records, as lib/layout.py describes them.
function layout.make_record(added, kind, queue, data, task_key)
  if task_key then kind, data = kind:upper(), #task_key .. " " .. task_key .. data end
  return added .. kind .. queue .. " " .. data
end

-- Returns the time added, the kind, the queue, the payload and the key, if any.
function layout.read_record(record)
  local space = record:find(" ", 15, true)
  local added, kind, queue = record:sub(1, 13), record:sub(14, 14), record:sub(15, space - 1)
  if kind == kind:lower() then return added, kind, queue, record:sub(space + 1) end
  local length, start = record:match("^(%d+) ()", space + 1)
  return added, kind:lower(), queue, record:sub(start + length), record:sub(start, start + length - 1)
end

function layout.is_entry(item)
  return #item <= 1025 and item:find("^\1[^%z\1-\31]+$") ~= nil
end

function layout.each_entry(joined)
  return joined:gmatch("\1[^\1]+")
end
