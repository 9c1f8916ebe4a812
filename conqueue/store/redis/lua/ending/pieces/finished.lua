-- Notes which tasks have succeeded, been cancelled or expired, in the lists that finished.py describes.
finished.LEAST_CLASS = 10 -- a second
finished.MOST_CLASS = 42 -- over a century
finished.PERIODS = 4

function finished.period(class, ms)
  return math.floor(ms * finished.PERIODS / 2 ^ class)
end

function finished.list(queue, status, class, period)
  return string.format("%s%s %s %d %d", key.finished, queue, status, class, period)
end

-- Each of `lines` starts with the time and that lifetime.
function finished.add(queue, status, ttl_ms, lines)
  if queue:find(ENDINGS_SUFFIX, 1, true) then return end
  local class = math.max(finished.LEAST_CLASS, math.min(select(2, math.frexp(ttl_ms)), finished.MOST_CLASS))
  local list = finished.list(queue, status, class, finished.period(class, now))
  local is_new = redis.call("RPUSH", list, unpack(lines)) == #lines
  redis.call("PEXPIRE", list, string.format("%d", ttl_ms), is_new and "NX" or "GT")
end
