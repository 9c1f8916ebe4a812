-- Retry or purge some of the tasks in one place. The others keep their order.
-- Inputs: queue, place, priority, action, stem; bookmark, as in walks.lua; by, to leave whatever was added,
--   edited, queued, started or failed after that time; error, text that a failed task's error must hold; group, its
--   cause's fingerprint.
-- Replies {how many it acted on, the next bookmark or false, the ids of those that it leaves to the caller}.
-- Those are tasks to retry that failed for a parent's sake, since their parents must go first.
--use even_when_full, chores, endings, failed, finish, levels, listed, once, records, removed, spans, tasks, walks, withdraw
local STEPS = 250
local queue, done, dependents = args.queue, 0, {}

-- One whose time lies in the future got it before the clock was set back.
local function is_later(ms)
  return args.by and number(ms) > args.by and number(ms) <= now
end

-- A raw push's time is only that of when it was first seen.
local function has_moved(entry, record)
  if not args.by then return false end
  local task = record and records.read_as_task(record, entry) or tasks.load(entry:sub(2))
  if not task then return false end
  if is_later(task.queued) or (task.kind ~= "r" and is_later(task.added)) then return true end
  if record then return false end
  local _, stored = finish.last_error(task)
  local started, edited = unpack(redis.call("HMGET", task.hash, "started", "edited"))
  return is_later(started) or is_later(edited) or is_later(stored and stored:match("^%S+ %S+ (%S+)"))
end

-- `choose` returns whether an item leaves the list, and the id of any task to act on once it has.
local function sweep_list(list, stamp_at, choose, act)
  local walk, positions, chosen = walks.in_list(list, args.bookmark, stamp_at), {}, {}
  local items = walk.left > 0 and spans.range(list, walk.at, math.min(walk.left, STEPS)) or {}
  local is_chosen = {} -- format 1 can leave a task with two entries
  for i, item in ipairs(items) do
    local leaves, id = choose(item)
    positions[#positions + 1] = leaves and walk.at + i - 1 or nil
    if id and not is_chosen[id] then chosen[#chosen + 1], is_chosen[id] = id, true end
  end
  spans.remove_at(list, positions)
  local bookmark = walks.after(list, walk, #items, #items - #positions, stamp_at)
  for _, id in ipairs(chosen) do act(id) end
  done = done + #chosen
  return bookmark
end

-- For an item of the failed list that is no failed task. What another program has pushed has no error to
-- match and nothing to retry, so it goes only when all failures are deleted.
local function choose_other(item)
  local task = records.is_entry(item) and tasks.load(item:sub(2))
  local is_adopted = task and task.kind == "r" and task.status == "queued" and not task.queued
    or redis.call("HEXISTS", key.tasks, item) == 1 and records.read(redis.call("HGET", key.tasks, item)).kind == "r"
  if records.is_entry(item) and not is_adopted then return true end
  if args.action == "retry" or args.group then return false end
  if not is_adopted then done = done + 1 end
  return true, is_adopted and item:sub(2)
end

local function choose_failed(entry)
  local id = entry:sub(2)
  local status, ended, group, cause, pending = unpack(redis.call("HMGET", key.task .. id, "status", "ended", "group", "cause", "pending"))
  if status ~= "failed" then return choose_other(entry) end
  if is_later(ended) or (args.group and group ~= args.group) then return false end
  if args.error and not cause:lower():find(args.error:lower(), 1, true) then return false end
  if args.action == "purge" or number(pending) == 0 then return true, id end
  dependents[#dependents + 1] = id
end

local function sweep_failed()
  return sweep_list(key.ready .. queue .. FAILED_SUFFIX, listed.failed_stamps(queue), choose_failed, function(id)
    local task = tasks.load_to_change(id)
    if args.action == "retry" then failed.retry(task) else failed.purge(task) end
  end)
end

local function sweep_ready()
  local list, hooked = levels.list(queue, args.priority), endings.are_kept(queue)
  local watched, is_behind_newer = redis.call("EXISTS", key.watchers .. queue) == 1, args.bookmark and args.bookmark.is_behind_newer

  -- A raw push has no time, but it is no older than the last task before it that came the usual way.
  local function stays(item, record)
    local task = record and records.read(record) or records.is_entry(item) and tasks.load(item:sub(2))
    if not task or (task.kind == "r" and not task.queued) then return is_behind_newer end
    local has = has_moved(item, record)
    is_behind_newer = has and not task.front and not task.attempts or is_behind_newer
    return has
  end

  local function choose(item)
    local record = redis.call("HGET", key.tasks, item)
    local is_stale = not record and redis.call("HEXISTS", removed.counts_of(queue, nil, args.priority), item) == 1
    if args.by and not is_stale and stays(item, record) then return false end
    if record and not (hooked or watched or record:find("\t", 1, true)) then -- so no index has it
      done = done + redis.call("HDEL", key.tasks, item)
      return true
    end
    if record then tasks.load_to_change(item:sub(2)) end
    local task, is_raw = removed.resolve(item, queue, nil, args.priority)
    if hooked and is_raw then return true, tasks.adopt(queue, item):sub(2) end
    if is_raw then done = done + 1 end
    return true, task and task.id
  end

  local bookmark = sweep_list(list, listed.stamps(queue, args.priority), choose, function(id)
    failed.purge(tasks.load_to_change(id))
  end)
  levels.drop_if_empty(queue, args.priority)
  if bookmark then bookmark.is_behind_newer = is_behind_newer or nil end
  return bookmark
end

local function sweep_set(set)
  return walks.through_set(set, args.bookmark, STEPS, false, function(entry, member)
    if has_moved(entry, redis.call("HGET", key.tasks, entry)) then return end
    local task = tasks.load_to_change(entry:sub(2))
    if task then
      withdraw.task(task)
      failed.purge(task)
    end
    redis.call("ZREM", set, member)
    done = done + 1
  end)
end

return once.run(function()
  local set = ({scheduled = key.scheduled, waiting = key.waiting, keyed = key.keyed, suspects = key.suspects})[args.place]
  local bookmark = (set and sweep_set or args.place == "ready" and sweep_ready or sweep_failed)(set and set .. queue)
  chores.follow_up()
  return {done, bookmark, dependents[1] and dependents or false}
end)
