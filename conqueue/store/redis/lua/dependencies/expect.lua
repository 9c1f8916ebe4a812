-- Keep tasks for a minute, because a dependent is about to be added.
-- Inputs: ids. Replies with those that exist. Running it twice only keeps them the whole minute.
--use finish, results, tasks
redis.call("HSETNX", key.meta, "tickets", 0) -- the first write, which a full Redis refuses

local function load_from_line(id)
  local fields, expires = results.find(id)
  if not fields then return nil end
  redis.call("HSET", key.task .. id, "rare", 1, "keep_until", expires, unpack(fields))
  return tasks.load(id)
end

local present = {}
for _, id in ipairs(args.ids) do
  local task = tasks.load_to_change(id) or load_from_line(id)
  if task then
    tasks.save(task, "expected", number(task.expected) + 1, "expected_until", now + 60000)
    finish.set_lifetime(task)
    present[#present + 1] = id
  end
end
return present
