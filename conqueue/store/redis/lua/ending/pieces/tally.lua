-- Counts what happens to each queue's tasks, and writes that once per script.
-- lib/history.py has the same bounds and rings, and reads what is written here.
local tallies

function tally.add(queue, name, amount)
  tallies = tallies or {}
  tallies[queue] = tallies[queue] or {}
  tallies[queue][name] = (tallies[queue][name] or 0) + amount
end

local function observe(queue, name, ms, count)
  ms = math.max(0, ms)
  local bounds, bucket = {10, 50, 250, 1000, 5000, 30000, 120000, 600000, 3600000}, 1
  while bounds[bucket] and ms > bounds[bucket] do bucket = bucket + 1 end
  tally.add(queue, name .. bucket, count)
  tally.add(queue, name .. "_us", math.floor(ms * count * 1000))
end

-- Attempts that have ended. `claim.run_ms` is set if its tasks ran one after another.
function tally.attempts(claim, ready_at, count)
  tally.add(claim.queue, "attempts", count)
  observe(claim.queue, "wait", claim.started - ready_at, count)
  observe(claim.queue, "run", claim.run_ms or now - claim.started, count)
end

-- A ring has a slot for each period, which it reuses: "PERIOD SUCCEEDED ERRORS ATTEMPTS RUN_US".
local function add_to_history(queue, counts)
  local periods = {math.floor(now / 5000), math.floor(now / 60000), math.floor(now / 1800000)}
  local slots = {"s" .. periods[1] % 13, "m" .. periods[2] % 60, "h" .. periods[3] % 48}
  local stored, fields = redis.call("HMGET", key.history .. queue, unpack(slots)), {}
  for i = 1, 3 do
    local period, succeeded, errors, attempts, run_us = (stored[i] or ""):match("(.+) (.+) (.+) (.+) (.+)")
    if tonumber(period or 0) ~= periods[i] then succeeded, errors, attempts, run_us = 0, 0, 0, 0 end
    fields[2 * i - 1], fields[2 * i] = slots[i], string.format(
      "%d %d %d %d %d", periods[i], succeeded + (counts.succeeded or 0),
      errors + (counts.retried or 0) + (counts.failed or 0),
      attempts + (counts.attempts or 0), run_us + (counts.run_us or 0)
    )
  end
  redis.call("HSET", key.history .. queue, unpack(fields))
end

function tally.write()
  for queue, counts in pairs(tallies or {}) do
    if not queue:find(ENDINGS_SUFFIX, 1, true) then
      for name, amount in pairs(counts) do
        -- A sum of waits can outgrow an integer, and an error here would leave a script half-done.
        local command = name == "wait_us" and "HINCRBYFLOAT" or "HINCRBY"
        redis.call(command, key.totals .. queue, name, string.format("%.0f", amount))
      end
      add_to_history(queue, counts)
    end
  end
  tallies = nil
end
