-- Reads a long list without holding Redis for long.

-- A list's items from that index on, up to 250 or about 1 MB.
function portions.of(list, index)
  local items, bytes = {}, 0
  while #items < 250 and bytes < 1024 * 1024 do
    local item = redis.call("LINDEX", list, string.format("%d", index + #items))
    if not item then break end
    items[#items + 1], bytes = item, bytes + #item
  end
  return items
end
