-- Gathers suspects into a batch, the most suspect first. See suspects.lua.
-- Inputs: beside, how many suspects the child runs; company, the least company of those; crowd, the
-- crowd for which it holds a place in its worker.
--use batches, enqueue, limits, queues, suspects, tasks

-- When the limits on its key will let it start. It has kept its slot.
local function key_opens_at(task)
  if not task.key then return 0 end
  local rate, room, opens_at = queues.rules(task.queue).rate_per_key, 1, 0
  if rate then room, opens_at = limits.rate_room(key.rate .. task.queue .. " " .. task.key, rate) end
  return math.max(room > 0 and 0 or opens_at, number(redis.call("HGET", key.held .. task.queue, task.key)))
end

local function take_suspect(batch, task)
  suspects.leave(task.queue, task.entry)
  local rate = task.key and queues.rules(task.queue).rate_per_key
  if batches.admit(batch, task) and rate then limits.log_claims(key.rate .. task.queue .. " " .. task.key, rate, 1) end
end

function take_suspects.into(batch)
  local beside, company = args.beside or 0, args.company or math.huge
  local entries = redis.call(
    "ZRANGEBYSCORE", key.suspects .. batch.queue, beside + 1, "+inf", "LIMIT", 0, batches.steps_left(batch)
  )
  for _, entry in ipairs(entries) do
    if batch.room == 0 or beside + #(batch.entries or "") >= company then return end
    local task = tasks.load(entry:sub(2))
    if not task then
      suspects.leave(batch.queue, entry) -- someone deleted its key by hand
    elseif task.crowd and tonumber(task.crowd) < (args.crowd or math.huge) then
      batch.crowd = batch.crowd or tonumber(task.crowd)
    else
      batch.looked = true
      local opens_at = key_opens_at(task)
      if opens_at > now then
        suspects.leave(batch.queue, entry)
        enqueue.at(task, opens_at)
      elseif batches.fits(batch, task) then
        company = math.min(company, task.company)
        take_suspect(batch, task)
      end
    end
  end
end
