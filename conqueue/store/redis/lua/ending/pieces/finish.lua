-- The ways for a task with a hash of its own to end, whether by an outcome, a cancel or a timer.
-- A script that uses them calls chores.follow_up last. Inputs, for tasks that end without an
-- attempt, where no worker has recorded better: function_ttls, queue_ttls, and else result_ttl_ms.
--use causes, deferred, endings, enqueue, lanes, lists, records, tally, tasks, timers, watchers
function finish.own_error(kind, message)
  return cjson.encode({type = kind, message = message})
end

function finish.record_error(task, error_json, worker)
  local count = redis.call("HINCRBY", task.hash, "errors", 1)
  local header = table.concat({count, number(task.attempts), now, worker}, " ")
  redis.call("HSET", task.hash, use("errors").field(count), header .. " " .. error_json)
end

-- Returns its JSON, and then all that is stored of it.
function finish.last_error(task)
  local count = tonumber(redis.call("HGET", task.hash, "errors") or "")
  local stored = count and redis.call("HGET", task.hash, use("errors").field(count))
  return stored and use("errors").json_in(stored), stored
end

function finish.free_unique(task)
  local field = task.unique and records.unique_field(task.queue, task.key, task.unique)
  if field and redis.call("HGET", key.unique, field) == task.id then
    redis.call("HDEL", key.unique, field)
  end
end

function finish.stop_expiry(task)
  if not task.expires then return end
  redis.call("ZREM", key.deadlines, "expire " .. task.id)
  redis.call("ZREM", key.timers, "expire " .. task.id) -- where format 1 has it
  tasks.unset(task, "expires")
end

-- children.lua describes this message and the next. Their statuses are those of steps.py.
function finish.tell_parent(task)
  local parent, status, value = cjson.decode(task.parent), task.status:sub(1, 1), nil
  if task.status == "succeeded" then
    local result, result_error = unpack(redis.call("HMGET", task.hash, "result", "result_error"))
    status, value = result and "s" or "u", result and result:match("^[^\t]*") or result_error
  elseif task.status == "failed" then
    value = select(2, finish.last_error(task))
  end
  deferred.send(parent.shard, {
    kind = "child_ended", id = parent.id, step = parent.step, shard = shard, child = task.id, status = status, value = value,
    through = task.member_of and deferred.shard_in(task.member_of),
  })
end

function finish.cancel_children(task)
  if not task.durable or redis.call("EXISTS", key.children .. task.id) == 0 then return end
  local set = key.children .. task.id .. MARK .. tasks.new_ticket()
  redis.call("RENAME", key.children .. task.id, set)
  deferred.add({kind = "cancel_children", set = set})
end

-- Any further arguments are fields to save with the status.
local function close(task, status, ...)
  local is_news = not tasks.ENDED[task.status] -- deleting a failed task does not end it again
  tasks.save(task, "status", status, "ended", NOW, ...)
  if is_news and endings.are_kept(task.queue) then endings.keep(task) end
  tally.outcome(task, status)
  if is_news and task.schedule then use("last_runs").note(task.schedule, status, task.cause) end
  if task.unhandled_since then use("unhandled").leave(task) end
  finish.stop_expiry(task)
  lanes.free_slot(task)
  finish.free_unique(task)
  if task.debounced then use("follow_ups").note_ending(task, status) end
  watchers.tell(task.queue, {task.entry})
  deferred.tell_dependents(task)
  if task.parent then finish.tell_parent(task) end
  if is_news and task.member_of then deferred.tell_group(task.member_of, status, {task.id}) end
  if is_news and status == "cancelled" then finish.cancel_children(task) end
end

-- An ended task is kept for its lifetime, and for as long as a dependent holds or expects it.
function finish.set_lifetime(task)
  if not task.keep_until then return end
  local expected_until = number(task.expected) > 0 and number(task.expected_until) or 0
  local until_ms = math.max(task.keep_until, expected_until)
  local own = task.durable and {task.hash, key.steps .. task.id, key.mail .. task.id, key.stream .. task.id}
  for _, name in ipairs(own or {task.hash}) do
    if number(task.holds) > 0 then
      redis.call("PERSIST", name)
    else
      redis.call("PEXPIRE", name, string.format("%d", math.max(0, until_ms - now))) -- 0 deletes it
    end
  end
end

local function end_as(task, status, ttl_ms, keeps_payload, ...)
  close(task, status, "keep_until", string.format("%d", now + ttl_ms), ...)
  if not keeps_payload then redis.call("HDEL", task.hash, "data") end
  if task.durable then redis.call("DEL", key.children .. task.id) end
  if task.parents then deferred.add({kind = "let_go", parents = task.parents, offset = 0}) end
  finish.set_lifetime(task)
end

-- Ends a task in any status but "failed": it goes after `ttl_ms`, but a success's payload goes now.
-- So does any other in a full Redis, where a backlog that is cancelled or expires must make room.
function finish.listed_as(task, status, ttl_ms, ...)
  local is_full = loaded.even_when_full and loaded.even_when_full.is_full
  end_as(task, status, ttl_ms, task.keep_payload or (status ~= "succeeded" and not is_full), ...)
  if ttl_ms > 0 then use("finished").add(task.queue, status, ttl_ms, {string.format("%s %d h", NOW, ttl_ms) .. task.id}) end
end

-- For a task that is purged. It loses its payload, and is not listed.
function finish.as(task, status, ttl_ms)
  end_as(task, status, ttl_ms, false)
end

local function function_of(task)
  return task.kind ~= "d" and use("functions").name_of(task)
end

-- An HTTP task that ends outside a handler leaves a task behind, which sends its callback.
local function call_back(task, status, cause)
  local data = function_of(task) == HTTP_REQUEST and redis.call("HGET", task.hash, "data")
  if not data or not data:find('"callback"%s*:%s*"') then return end
  local id = string.format("%02x", shard) .. redis.sha1hex(task.id .. NOW .. tasks.new_ticket()):sub(1, 26)
  local params = cjson.encode({task = task.id, status = status, cause = cause}):sub(1, -2)
  local call = '{"type":"' .. HTTP_ENDED .. '","params":' .. params .. ',"request":' .. data .. "}}"
  enqueue.now(tasks.create(id, now, "c", task.queue, call))
end

local function result_ttl_ms(task)
  local own = task.options and cjson.decode(task.options).result_ttl
  if own then return math.ceil(own * 1000) end
  local name = function_of(task)
  return name and (redis.call("HGET", key.functions, name) or (args.function_ttls or {})[name])
    or redis.call("HGET", key.queue .. task.queue, name and "ttl_ms" or "handler_ttl_ms")
    or (args.queue_ttls or {})[task.queue] or args.result_ttl_ms
end

-- Ends a task as cancelled or expired. `called_back` says that its handler has seen to that.
function finish.unrun(task, status, called_back)
  if not called_back then call_back(task, status) end
  finish.listed_as(task, status, number(result_ttl_ms(task)))
end

function finish.list_as_failed(task)
  if not lists.call("RPUSH", key.ready .. task.queue .. FAILED_SUFFIX, task.entry) then
    timers.set_deadline("list " .. task.id, now + 5000)
  end
end

-- With no `worker`, the error is recorded already.
function finish.fail(task, error_json, worker)
  if worker then finish.record_error(task, error_json, worker) end
  tasks.save(task, "cause", causes.of(error_json))
  close(task, "failed")
  causes.join(task, error_json)
  finish.list_as_failed(task)
end

-- Fails a task that no handler and no hook will see again.
function finish.fail_unrun(task, error_json, worker)
  call_back(task, "failed", causes.of(error_json))
  finish.fail(task, error_json, worker or "")
end
