-- Reads and removes many items of a list, by their positions.

-- Up to `count` items from that index on, and fewer if they are large, as raw pushes may be.
function spans.range(list, index, count)
  local items, bytes = {}, 0
  while #items < count and bytes < 1024 * 1024 do
    local asked = math.min(count - #items, bytes < 100 * #items and 50 or 4)
    local some = redis.call("LRANGE", list, index + #items, index + #items + asked - 1)
    for _, item in ipairs(some) do items[#items + 1], bytes = item, bytes + #item end
    if #some < asked then break end
  end
  return items
end

-- Takes out the items at these positions, which are in ascending order. It needs the input `sender`.
function spans.remove_at(list, positions)
  local leading, mark = 0, "\0" .. args.sender
  while positions[leading + 1] == leading do leading = leading + 1 end
  for i = leading + 1, #positions do redis.call("LSET", list, positions[i], mark) end
  if #positions > leading then
    local is_near_the_head = positions[#positions] < redis.call("LLEN", list) - positions[leading + 1]
    redis.call("LREM", list, (#positions - leading) * (is_near_the_head and 1 or -1), mark)
  end
  if leading > 0 then redis.call("LTRIM", list, leading, -1) end
end
