-- Redis's clock is the only one, so machines need not agree on the time.
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local NOW = string.format("%d", now) -- Redis is slow to turn a Lua number into text
