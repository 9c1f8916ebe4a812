-- Replies {the time, what each living worker says about itself, every claim}.
--use holders, records
local workers, described = {}, {}
local stored = redis.call("HGETALL", records.are_format_1() and key.format_1_workers or key.workers)
for i = 1, #stored, 2 do
  if tonumber(redis.call("ZSCORE", key.leases, stored[i]) or 0) > now then
    workers[#workers + 1] = stored[i + 1]
  end
end
for i, claim in ipairs(holders.find("")) do described[i] = cjson.encode(claim) end
return {now, workers, described}
