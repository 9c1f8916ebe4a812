-- Replies {the time, what each living worker says about itself, every claim}.
--use claims
local workers, described = {}, {}
local stored = redis.call("HGETALL", key.workers)
for i = 1, #stored, 2 do
  if tonumber(redis.call("ZSCORE", key.leases, stored[i]) or 0) > now then
    workers[#workers + 1] = stored[i + 1]
  end
end
for i, claim in ipairs(claims.find("")) do described[i] = cjson.encode(claim) end
return {now, workers, described}
