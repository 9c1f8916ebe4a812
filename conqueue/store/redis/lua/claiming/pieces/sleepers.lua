-- For exchange.lua: has a child woken for the queues and rosters that had nothing for it.

-- For the first `count` of its wants.
function sleepers.join(count)
  for i = 1, args.awake and 0 or count do redis.call("SADD", key.sleepers .. args.wants[i][1], args.lease) end
end

-- This child may have been woken for more than it can take, so it passes that on.
function sleepers.leave(batch)
  local drained = batch.room > 0 and not batch.has_suspects
  for _, name in ipairs(args.slept_on) do
    redis.call("SREM", key.sleepers .. name, args.lease)
    local more
    if name:sub(1, 1) == "*" then
      more = use("rosters").count_ready(name) > (batch.roster and drained and 1 or 0)
    else
      more = not (name == batch.queue and drained) and use("ready").count(name, args.takes) > 0
    end
    if more then use("wake").children(key.sleepers .. name, 1) end
  end
end
