-- What each outcome does to a claimed task. settling.lua applies those that children report, and
-- leases.lua those of the dead. Both then call `return_to_front`, for tasks that were handed back.
--use causes, endings, enqueue, finish, levels, records, suspects, tally, tasks, timers, wake

-- Tasks on their way to the front of their queues, in their old order.
local returning = {}

function outcomes.return_to_front()
  local pushed = {}
  for i = #returning, 1, -1 do
    local back = returning[i]
    if not back.hash and levels.push(back.queue, back.priority, back.entry, true) then
      pushed[back.queue] = (pushed[back.queue] or 0) + 1
    else
      enqueue.now(back.hash and back or tasks.load_to_change(back.entry:sub(2)), true)
    end
  end
  for queue, count in pairs(pushed) do wake.for_tasks(queue, count) end
  returning = {}
end

-- A task that has started may be half done, so it no longer expires.
local function note_start(task, claim)
  tasks.save(task, "started", claim.started, "worker", claim.worker)
  redis.call("HSETNX", task.hash, "first_started", claim.started)
  redis.call("HDEL", task.hash, "hindrance")
  finish.stop_expiry(task)
end

local function end_attempt(task, claim)
  tally.attempt(claim, task.queued or task.added)
  note_start(task, claim)
  tasks.increase(task, "attempts")
  if task.unhandled_since or task.front or task.waits then tasks.unset(task, "unhandled_since", "unhandled", "front", "waits") end
end

local OUTCOMES = {}
local MAX_ENDING_WAIT_MS = 60000 -- as in worker/child/endings.py

local function succeed(task, claim, ttl_ms, field, value)
  tally.attempt(claim, task.queued or task.added)
  if task.waits then tasks.unset(task, "waits") end
  local functions = task.kind ~= "d" and use("functions")
  local name = functions and (field == "result" and functions.name_in(value) or functions.name_of(task))
  if name then tasks.save(task, "type", name) end
  finish.listed_as(
    task, "succeeded", ttl_ms, field, value,
    "attempts", task.attempts and task.attempts + 1 or "1",
    "started", claim.started, "worker", claim.worker
  )
end

function OUTCOMES.succeed(task, claim, ttl_ms, result)
  succeed(task, claim, ttl_ms, "result", result)
end

function OUTCOMES.succeed_unstored(task, claim, ttl_ms, reason)
  succeed(task, claim, ttl_ms, "result_error", reason)
end

function OUTCOMES.retry(task, claim, delay_ms, error_json)
  end_attempt(task, claim)
  tasks.increase(task, "failures")
  tally.outcome(task, "retried")
  causes.note_retry(task, error_json)
  suspects.clear(task)
  finish.record_error(task, error_json, claim.worker)
  if task.durable then use("forgetting").exceptions(task, error_json) end
  enqueue.at(task, now + delay_ms)
end

function OUTCOMES.fail(task, claim, _, error_json)
  end_attempt(task, claim)
  finish.fail(task, error_json, claim.worker)
end

-- It has not started.
function OUTCOMES.hand_back(task)
  if task.expires then timers.set_deadline("expire " .. task.id, tonumber(task.expires)) end -- it may have passed
  returning[#returning + 1] = task
end

-- It was stopped through no fault of its own, so nothing is charged. But the readers of a stream go
-- by the attempt to tell that a step emits again.
function OUTCOMES.interrupt(task, claim)
  note_start(task, claim)
  if task.durable and redis.call("EXISTS", key.stream .. task.id) == 1 then
    tasks.increase(task, "attempts")
    tasks.unset(task, "waits")
  end
  OUTCOMES.hand_back(task)
end

function OUTCOMES.cancel(task, claim)
  end_attempt(task, claim)
  finish.unrun(task, "cancelled")
end

function OUTCOMES.later(task, claim, delay_ms)
  end_attempt(task, claim)
  suspects.clear(task)
  enqueue.at(task, now + delay_ms)
end

-- It is durable, and has left its child. Its attempt goes on when it wakes.
function OUTCOMES.wait(task, claim, _, waits_json)
  tally.attempt(claim, task.queued or task.added)
  note_start(task, claim)
  suspects.clear(task)
  tasks.unset(task, "unhandled_since", "unhandled", "front")
  use("waits").begin(task, waits_json)
end

function OUTCOMES.later_key(task, claim, delay_ms)
  local held = key.held .. task.queue
  if task.key and now + delay_ms > number(redis.call("HGET", held, task.key)) then
    redis.call("HSET", held, task.key, now + delay_ms)
    timers.set_deadline("resume " .. task.queue .. " " .. task.key, now + delay_ms)
  end
  OUTCOMES.later(task, claim, delay_ms)
end

-- This worker cannot run it. It is offered again, less and less often, for an hour.
function OUTCOMES.unhandled(task, claim, _, error_json)
  suspects.clear(task)
  tasks.save(task, "unhandled_since", task.unhandled_since or now, "unhandled", error_json)
  local waited = now - task.unhandled_since
  if waited >= 3600000 then return finish.fail_unrun(task, error_json, claim.worker) end
  use("unhandled").join(task)
  enqueue.at(task, now + math.min(500 + math.floor(waited / 10), 15000))
end

-- The hooks have seen its verdict, or have had their chance.
function OUTCOMES.confirm(task)
  finish.fail(task, task.verdict)
end

-- Its last attempt took its process with it. If a worker of its queue has had task_failed hooks, it
-- goes to a child once more, which calls them, runs nothing, and confirms.
function OUTCOMES.condemn(task, claim, _, error_json)
  if task.verdict then return OUTCOMES.confirm(task) end
  end_attempt(task, claim)
  if redis.call("HEXISTS", key.queue .. task.queue, "announce") == 0 then
    return finish.fail(task, error_json, claim.worker)
  end
  finish.record_error(task, error_json, claim.worker)
  tasks.save(task, "verdict", error_json)
  OUTCOMES.hand_back(task)
end

function OUTCOMES.crash(task, claim, _, error_json)
  if task.verdict then return OUTCOMES.confirm(task) end
  if task.company and not task.crashes then -- a search has found it: see clear_suspects.lua
    redis.call("HSET", key.meta, "solved", 1)
  end
  tasks.save(task, "company", 1)
  if endings.is_hidden_queue(task.queue) then
    end_attempt(task, claim)
    return enqueue.at(task, now + math.floor(math.min(500 * 2 ^ tasks.increase(task, "crashes"), MAX_ENDING_WAIT_MS)))
  end
  if tasks.increase(task, "crashes") > args.crash_retries then
    return OUTCOMES.condemn(task, claim, 0, error_json)
  end
  end_attempt(task, claim)
  tally.outcome(task, "retried")
  causes.note_retry(task, error_json)
  finish.record_error(task, error_json, claim.worker)
  OUTCOMES.hand_back(task)
end

-- Its process died, but perhaps by another task's fault, or by none. A child says so itself, with
-- the company and the error, for the items of a batch handler's call that it could not stop.
function OUTCOMES.suspect(task, claim, company, death)
  if type(death) == "string" then death = {company = company, error = death} end
  if suspects.is_alone(task, death) then return OUTCOMES.crash(task, claim, 0, death.error) end
  suspects.narrow(task, claim, death)
  OUTCOMES.interrupt(task, claim)
end

-- After these, an HTTP task's handler or hook has added its callback.
local CALLED_BACK = {succeed = true, succeed_unstored = true, fail = true, confirm = true}

-- An ending goes only once its hooks have run, so these put it off.
local GIVES_UP = {fail = true, condemn = true, unhandled = true, cancel = true}

function outcomes.apply(verb, entry, claim, ms, body)
  local record = verb == "hand_back" and not claim.flags:find("k") and redis.call("HGET", key.tasks, entry)
  if record then -- it stays one
    local priority = record:find('"priority"', 1, true) and records.read(record).priority or nil
    return OUTCOMES.hand_back({entry = entry, queue = claim.queue, priority = priority})
  end
  local task = tasks.load_to_change(entry:sub(2))
  if task and task.cancelled then
    redis.call("HDEL", key.cancelling, entry)
    if verb ~= "hand_back" and not task.verdict then end_attempt(task, claim) end
    finish.unrun(task, "cancelled", CALLED_BACK[verb])
  elseif task and GIVES_UP[verb] and endings.is_hidden_queue(task.queue) then
    OUTCOMES.later(task, claim, MAX_ENDING_WAIT_MS)
  elseif task and not tasks.ENDED[task.status] then
    OUTCOMES[verb](task, claim, ms, body)
  end
end
