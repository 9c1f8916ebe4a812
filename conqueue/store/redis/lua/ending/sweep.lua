-- Retry or purge some of the tasks in one place.
-- Inputs: queue, place, priority, action; left, how many are still to be looked at (at first, all);
--   error, text that a failed task's error must hold; group, its cause's fingerprint; parents_first or
--   only_dependents, to leave or to take those that failed for a parent's sake.
-- Replies {how many it acted on, left}.
--use even_when_full, chores, endings, failed, levels, lists, once, removed, tasks, withdraw
local STEPS = 250
local ready = levels.list(args.queue, args.priority)
local failed_list = key.ready .. args.queue .. FAILED_SUFFIX

local function matches(task)
  local dependent = number(task.pending) > 0
  if (args.parents_first and dependent) or (args.only_dependents and not dependent) then
    return false
  end
  if args.group and redis.call("HGET", task.hash, "group") ~= args.group then return false end
  if not args.error then return true end
  return redis.call("HGET", task.hash, "cause"):lower():find(args.error:lower(), 1, true)
end

local function sweep_failed(count)
  local done = 0
  for _, entry in ipairs(redis.call("LPOP", failed_list, count) or {}) do
    local task = tasks.load(entry:sub(2))
    if task and matches(task) then
      done = done + 1
      if args.action == "retry" then failed.retry(task) else failed.purge(task) end
    elseif task then
      redis.call("RPUSH", failed_list, entry) -- after a whole round the order is as it was
    end
  end
  return done
end

local function sweep_ready(count)
  local done, hooked = 0, endings.are_kept(args.queue)
  local watched = redis.call("EXISTS", key.watchers .. args.queue) == 1
  for _, item in ipairs(redis.call("LPOP", ready, count) or {}) do
    local record = redis.call("HGET", key.tasks, item)
    if record and not (hooked or watched or record:find("\t", 1, true)) then -- so no index has it
      done = done + redis.call("HDEL", key.tasks, item)
    else
      if record then tasks.load_to_change(item:sub(2)) end
      local task, is_raw = removed.resolve(item, args.queue, nil, args.priority)
      if hooked and is_raw then task = tasks.load_to_change(tasks.adopt(args.queue, item):sub(2)) end
      if task then failed.purge(task) end
      if task or is_raw then done = done + 1 end
    end
  end
  levels.drop_if_empty(args.queue, args.priority)
  return done
end

local function sweep_set(set, count)
  local members = redis.call("ZRANGE", set, 0, count - 1)
  for _, member in ipairs(members) do
    local task = tasks.load_to_change(member:match("\1(.*)"))
    if task then
      withdraw.task(task)
      failed.purge(task)
    end
    redis.call("ZREM", set, member)
  end
  return #members
end

return once.run(function()
  local list = ({ready = ready, failed = failed_list})[args.place]
  local set = ({
    scheduled = key.scheduled, waiting = key.waiting, keyed = key.keyed, suspects = key.suspects,
  })[args.place]
  set = set and set .. args.queue
  local size = list and (lists.call("LLEN", list) or 0) or redis.call("ZCARD", set)
  local left = math.min(args.left or size, size)
  local count = math.min(left, STEPS)
  if count == 0 then return {0, 0} end
  local done = set and sweep_set(set, count) or list == ready and sweep_ready(count)
    or sweep_failed(count)
  chores.follow_up()
  return {done, left - count}
end)
