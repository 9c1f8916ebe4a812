-- Lets only a durable task's holder write to its steps, and each of its calls only once.
-- Inputs: id; claim, its name; call, one more than the task's last call, whoever made that.
-- A script replies with the refusal if it gets one: {"lost"} or {"cancelled"}.
local has_spent -- whether the task has used any of its budgets

function fence.check_claim()
  local claim = redis.call("HGET", key.claims, args.claim)
  if not (claim and (claim .. MARK):find(MARK .. args.id .. MARK, 1, true)) then return {"lost"} end
  local found = redis.call("HMGET", key.task .. args.id, "cancelled", "failures", "crashes", "suspicion", "company")
  has_spent = found[2] or found[3] or found[4] or found[5]
  return found[1] and {"cancelled"}
end

-- Returns a refusal, or else nil and whether the call is new. If earlier calls are missing, Redis has
-- lost writes. The handler then starts again from what is left, so that no step rests on a lost one.
function fence.check()
  local refusal, last = fence.check_claim(), number(redis.call("HGET", key.steps .. args.id, "#calls"))
  if refusal or args.call > last + 1 then return refusal or {"lost"} end
  if args.call > last then return nil, true end
  redis.call("HINCRBY", key.steps .. args.id, "#calls", "0") -- so that WAIT has a write to wait for
end

function fence.count_call()
  redis.call("HSET", key.steps .. args.id, "#calls", string.format("%d", args.call))
end

-- As `count_call`, for a call that saves a step or a cursor. Those give the task fresh budgets.
function fence.count_progress()
  fence.count_call()
  if has_spent then
    redis.call("HDEL", key.task .. args.id, "failures", "crashes", "suspicion", "company", "crowd", "cleared")
  end
end
