-- An *ending* is a copy of a task's fields as it ended, kept for the task_ended hooks. It is the
-- payload of a task in a hidden queue beside the task's own, so it is claimed, fenced and retried
-- as any task is. Only queues that hooks.lua has recorded keep endings.
-- Inputs: hooked, if the caller's app has such a hook.
--use records, lists, queues, tasks, wake
function endings.is_hidden_queue(queue)
  return queue:find(ENDINGS_SUFFIX, 1, true)
end

-- Until a worker has served a queue, a producer's word counts: a test may cancel before it drains.
function endings.are_kept(queue)
  local rules, hash = queues.rules(queue), key.queue .. queue
  if rules.hooked or not args.hooked or endings.is_hidden_queue(queue) then return rules.hooked end
  if redis.call("HEXISTS", hash, "ttl_ms") == 1 then return false end
  redis.call("HSET", hash, "hooked", 0)
  redis.call("ZADD", key.hooked, 0, queue)
  rules.hooked = true
  return true
end

-- A raw push may be any bytes, and JSON holds only text. So each byte becomes that character.
local function as_text(bytes)
  if not bytes:find("[\128-\255]") then return bytes end
  local characters = {}
  for byte = 128, 255 do
    characters[string.char(byte)] = string.char(192 + math.floor(byte / 64), 128 + byte % 64)
  end
  return (bytes:gsub("[\128-\255]", characters))
end

-- Each of `copies` has a task's id, and the fields that look_up.lua would give.
function endings.keep_copies(queue, copies)
  local hidden, entries, fields = queue .. ENDINGS_SUFFIX, {}, {}
  local stem = string.format("%02x", shard) .. redis.sha1hex(NOW .. tasks.new_ticket()):sub(1, 23)
  for i, ending in ipairs(copies) do
    if ending.kind == "r" and ending.data then ending.data = as_text(ending.data) end
    local id, data = stem .. string.format("%03x", i), cjson.encode(ending)
    entries[i] = MARK .. id
    if #data > MAX_RECORD_BYTES then
      tasks.create(id, NOW, "d", hidden, data)
    else
      fields[#fields + 1], fields[#fields + 2] = entries[i], records.make(NOW, "d", hidden, data)
    end
  end
  if #fields > 0 then redis.call("HSET", key.tasks, unpack(fields)) end
  lists.call("RPUSH", key.ready .. hidden, unpack(entries))
  wake.for_tasks(hidden, #entries)
end

function endings.keep(task)
  local ending, stored = {id = task.id}, redis.call("HGETALL", task.hash)
  for i = 1, #stored, 2 do ending[stored[i]] = stored[i + 1] end
  endings.keep_copies(task.queue, {ending})
end
