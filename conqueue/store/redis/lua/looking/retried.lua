-- Describe the errors that were retried in the last hour. Inputs: queue. Replies as failures.lua.
--use causes
local rows, all = {}, redis.call("HGETALL", key.retried .. args.queue)
for i = 1, #all, 2 do
  local fingerprint, seen = all[i], cjson.decode(all[i + 1])
  -- Format 1 has a pattern of the message in the fingerprint's place, and no cause.
  if not seen.cause then fingerprint, seen.cause = causes.fingerprint(all[i]), all[i] end
  if seen.last >= now - causes.RETRIED_MS then
    rows[#rows + 1] = {fingerprint, seen.count, seen.first, seen.last, seen.id, seen.cause, seen.place or ""}
  end
end
return rows
