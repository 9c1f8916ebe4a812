--use inputs, task, enqueue, finish, claims, suspects
-- What each outcome does to a claimed task.
--export apply, return_to_front

-- Tasks on their way to the front of their queues, in their old order.
local returning = {}

local function return_to_front()
  local plain = {}
  for i = #returning, 1, -1 do
    local back = returning[i]
    if not back.hash and call_list("LPUSH", key.ready .. back.queue, back.entry) then
      plain[back.queue] = (plain[back.queue] or 0) + 1
    else
      enqueue(back.hash and back or load_to_change(back.entry:sub(2)), true)
    end
  end
  for queue, count in pairs(plain) do wake_for_tasks(queue, count) end
  returning = {}
end

-- A task that has started may be half done, so it no longer expires.
local function note_start(task, claim)
  save(task, "started", claim.started, "worker", claim.worker)
  redis.call("HSETNX", task.hash, "first_started", claim.started)
  redis.call("HDEL", task.hash, "hindrance")
  stop_expiry(task)
end

local function end_attempt(task, claim)
  tally_attempts(claim, task.queued or task.added, 1)
  note_start(task, claim)
  increase(task, "attempts")
  if task.unhandled_since or task.front then unset(task, "unhandled_since", "unhandled", "front") end
end

local OUTCOMES = {}
local MAX_ENDING_WAIT_MS = 60000 -- as in worker/endings.py

local function succeed(task, claim, ttl_ms, field, value)
  tally_attempts(claim, task.queued or task.added, 1)
  finish(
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
  increase(task, "failures")
  tally(task.queue, "retried", 1)
  note_retry(task, error_json)
  end_suspicion(task)
  record_error(task, error_json, claim.worker)
  schedule(task, now + delay_ms)
end

function OUTCOMES.fail(task, claim, _, error_json)
  end_attempt(task, claim)
  fail(task, error_json, claim.worker)
end

-- It has not started.
function OUTCOMES.hand_back(task)
  returning[#returning + 1] = task
end

-- It was stopped through no fault of its own, so nothing is charged.
function OUTCOMES.interrupt(task, claim)
  note_start(task, claim)
  OUTCOMES.hand_back(task)
end

function OUTCOMES.cancel(task, claim)
  end_attempt(task, claim)
  finish_unrun(task, "cancelled")
end

function OUTCOMES.later(task, claim, delay_ms)
  end_attempt(task, claim)
  end_suspicion(task)
  schedule(task, now + delay_ms)
end

function OUTCOMES.later_key(task, claim, delay_ms)
  local held = key.held .. task.queue
  if task.key and now + delay_ms > number(redis.call("HGET", held, task.key)) then
    redis.call("HSET", held, task.key, now + delay_ms)
    set_deadline("resume " .. task.queue .. " " .. task.key, now + delay_ms)
  end
  OUTCOMES.later(task, claim, delay_ms)
end

-- This worker cannot run it. It is offered again, less and less often, for an hour.
function OUTCOMES.unhandled(task, claim, _, error_json)
  end_suspicion(task)
  save(task, "unhandled_since", task.unhandled_since or now, "unhandled", error_json)
  local waited = now - task.unhandled_since
  if waited >= 3600000 then return fail_unrun(task, error_json, claim.worker) end
  schedule(task, now + math.min(500 + math.floor(waited / 10), 15000))
end

-- The hooks have seen its verdict, or have had their chance.
function OUTCOMES.confirm(task)
  fail(task, task.verdict)
end

-- Its last attempt took its process with it. If a worker of its queue has had task_failed hooks, it
-- goes to a child once more, which calls them, runs nothing, and confirms.
function OUTCOMES.condemn(task, claim, _, error_json)
  if task.verdict then return OUTCOMES.confirm(task) end
  end_attempt(task, claim)
  if redis.call("HEXISTS", key.queue .. task.queue, "announce") == 0 then
    return fail(task, error_json, claim.worker)
  end
  record_error(task, error_json, claim.worker)
  save(task, "verdict", error_json)
  OUTCOMES.hand_back(task)
end

function OUTCOMES.crash(task, claim, _, error_json)
  if task.verdict then return OUTCOMES.confirm(task) end
  if task.company and not task.crashes then -- a search has found it: see clear_suspects.lua
    redis.call("HSET", key.meta, "solved", 1)
  end
  save(task, "company", 1)
  if holds_endings(task.queue) then
    end_attempt(task, claim)
    return schedule(task, now + math.floor(math.min(500 * 2 ^ increase(task, "crashes"), MAX_ENDING_WAIT_MS)))
  end
  if increase(task, "crashes") > args.crash_retries then
    return OUTCOMES.condemn(task, claim, 0, error_json)
  end
  end_attempt(task, claim)
  tally(task.queue, "retried", 1)
  note_retry(task, error_json)
  record_error(task, error_json, claim.worker)
  OUTCOMES.hand_back(task)
end

-- Its process died, but perhaps by another task's fault, or by none.
function OUTCOMES.suspect(task, claim, _, death)
  if is_alone(task, death) then return OUTCOMES.crash(task, claim, 0, death.error) end
  narrow(task, claim, death)
  OUTCOMES.interrupt(task, claim)
end

-- After these, an HTTP task's handler or hook has added its callback.
local CALLED_BACK = {succeed = true, succeed_unstored = true, fail = true, confirm = true}

-- An ending goes only once its hooks have run, so these put it off.
local GIVES_UP = {fail = true, condemn = true, unhandled = true, cancel = true}

local function apply(verb, entry, claim, ms, body)
  if verb == "hand_back" and not claim.flags:find("k") and redis.call("HEXISTS", key.tasks, entry) == 1 then
    return OUTCOMES.hand_back({entry = entry, queue = claim.queue}) -- it stays plain
  end
  local task = load_to_change(entry:sub(2))
  if task and task.cancelled then
    redis.call("HDEL", key.cancelling, entry)
    if verb ~= "hand_back" and not task.verdict then end_attempt(task, claim) end
    finish_unrun(task, "cancelled", CALLED_BACK[verb])
  elseif task and GIVES_UP[verb] and holds_endings(task.queue) then
    OUTCOMES.later(task, claim, MAX_ENDING_WAIT_MS)
  elseif task and not ENDED[task.status] then
    OUTCOMES[verb](task, claim, ms, body)
  end
end
