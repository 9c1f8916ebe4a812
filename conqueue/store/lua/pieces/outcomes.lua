--use inputs, task, enqueue, finish, claims
-- What each outcome does to a claimed task.

-- Tasks on their way to the front of their queues, in their old order.
local returning = {}

local function return_to_front()
  for i = #returning, 1, -1 do
    local back = returning[i]
    if back.hash then
      enqueue(back, true)
    else
      redis.call("LPUSH", key.ready .. back.queue, back.entry)
      wake(key.sleepers .. back.queue, 1)
    end
  end
  returning = {}
end

local function end_attempt(task, claim)
  tally_attempts(claim, task.queued or task.added, 1)
  save(task, "attempts", number(task.attempts) + 1, "started", claim.started, "worker", claim.worker)
  redis.call("HSETNX", task.hash, "first_started", claim.started)
  stop_expiry(task)
  if task.unhandled_since or task.front then unset(task, "unhandled_since", "front") end
end

local OUTCOMES = {}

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
  if task.suspicion then unset(task, "suspicion") end
  record_error(task, error_json, claim.worker)
  schedule(task, now + delay_ms)
end

function OUTCOMES.fail(task, claim, _, error_json)
  end_attempt(task, claim)
  fail(task, error_json, claim.worker)
end

function OUTCOMES.hand_back(task)
  returning[#returning + 1] = task
end

function OUTCOMES.later(task, claim, delay_ms)
  end_attempt(task, claim)
  schedule(task, now + delay_ms)
end

function OUTCOMES.later_key(task, claim, delay_ms)
  local held = key.held .. task.queue
  if task.key and now + delay_ms > number(redis.call("HGET", held, task.key)) then
    redis.call("HSET", held, task.key, now + delay_ms)
    set_timer("resume " .. task.queue .. " " .. task.key, now + delay_ms)
  end
  OUTCOMES.later(task, claim, delay_ms)
end

-- This worker lacks its handler. It is offered again, less and less often, for an hour.
function OUTCOMES.unhandled(task, claim, _, error_json)
  if not task.unhandled_since then save(task, "unhandled_since", now) end
  local waited = now - task.unhandled_since
  if waited >= 3600000 then return fail(task, error_json, claim.worker) end
  schedule(task, now + math.min(500 + math.floor(waited / 10), 15000))
end

-- Its last attempt took its process with it. If there are task_failed hooks (args.announce), it
-- goes to a child once more, which calls them, runs nothing, and confirms.
function OUTCOMES.condemn(task, claim, _, error_json)
  end_attempt(task, claim)
  if not args.announce then return fail(task, error_json, claim.worker) end
  save(task, "verdict", error_json)
  OUTCOMES.hand_back(task)
end

function OUTCOMES.confirm(task)
  fail(task, task.verdict, redis.call("HGET", task.hash, "worker"))
end

function OUTCOMES.crash(task, claim, _, error_json)
  if task.verdict then return OUTCOMES.confirm(task) end
  if increase(task, "crashes") > args.crash_retries then
    return OUTCOMES.condemn(task, claim, 0, error_json)
  end
  end_attempt(task, claim)
  tally(task.queue, "retried", 1)
  note_retry(task, error_json)
  record_error(task, error_json, claim.worker)
  OUTCOMES.hand_back(task)
end

-- Its process died, but perhaps by another task's fault. Nothing is charged.
function OUTCOMES.suspect(task)
  increase(task, "suspicion")
  OUTCOMES.hand_back(task)
end

local function apply(verb, entry, claim, ms, body)
  if verb == "hand_back" and not claim.flags:find("k") and redis.call("HEXISTS", key.tasks, entry) == 1 then
    return OUTCOMES.hand_back({entry = entry, queue = claim.queue}) -- it stays plain
  end
  local task = load_to_change(entry:sub(2))
  if task and task.cancelled then
    redis.call("HDEL", key.cancelling, entry)
    finish_unrun(task, "cancelled")
  elseif task then
    OUTCOMES[verb](task, claim, ms, body)
  end
end
