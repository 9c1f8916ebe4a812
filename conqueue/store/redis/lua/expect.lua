-- Keep tasks for a minute, because a dependent is about to be added.
-- Inputs: ids. Replies with those that exist. Running it twice only keeps them the whole minute.
--use inputs, task, finish, results
redis.call("HSETNX", key.meta, "tickets", 0) -- the first write, which a full Redis refuses

local function load_from_bucket(id)
  local fields, expires = find_result(id)
  if not fields then return nil end
  redis.call("HSET", key.task .. id, "rare", 1, "keep_until", expires, unpack(fields))
  return load(id)
end

local present = {}
for _, id in ipairs(args.ids) do
  local task = load_to_change(id) or load_from_bucket(id)
  if task then
    save(task, "expected", number(task.expected) + 1, "expected_until", now + 60000)
    set_lifetime(task)
    present[#present + 1] = id
  end
end
return present
