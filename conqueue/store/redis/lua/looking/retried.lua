-- Describe the errors that were retried in the last hour. Inputs: queue. Replies as failures.lua.
--use causes
local rows, all = {}, redis.call("HGETALL", key.retried .. args.queue)
for i = 1, #all, 2 do
  local seen = cjson.decode(all[i + 1])
  if seen.last >= now - causes.RETRIED_MS then
    rows[#rows + 1] = {causes.fingerprint(all[i]), all[i], seen.count, seen.first, seen.last, seen.id}
  end
end
return rows
