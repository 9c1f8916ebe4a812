-- Add rows of an application's outbox, unless they are remembered. relay.py tells the whole story.
-- Inputs: outbox; epoch, as it was before the rows were read; range, "FIRST LAST" of their numbers;
--   specs, as adding.lua takes them, and perhaps with an id, parents, is_stored or a refusal; awaited, the
--   ids that later rows depend on; by row: tokens, times, and places in `specs`; then the payloads.
-- Replies {"stale", the epoch}, or {"added", then the token and the reason of each that was refused}.
--use adding, chores, dependencies, lists, records
local epoch = redis.call("HGET", key.meta, "relay_epoch") or ""
if epoch ~= args.epoch then return {"stale", epoch} end
if records.are_format_1() then return records.refusal("tasks from an outbox") end
redis.call("HSET", key.meta, "relay_epoch", epoch) -- the first write, which a full Redis refuses

local is_usable = {}
local function refusal_for(spec)
  if is_usable[spec.queue] == nil then
    is_usable[spec.queue] = lists.call("LLEN", key.ready .. spec.queue) ~= nil
    redis.call("SADD", key.queues, spec.queue)
  end
  return spec.refusal or not is_usable[spec.queue] and "In Redis, " .. lists.refusal(key.ready .. spec.queue).err:sub(9) .. "."
end

local function add(spec, id, data, added_ms)
  spec.added = string.format("%d", math.max(1e12, math.min(now, added_ms))) -- a record has 13 digits for it
  local holder = adding.store(spec, id, data, spec.parents)
  if args.awaited[id] then dependencies.expect(holder) end -- or it could be gone before they come
  if holder == id then return end
  redis.call("HSET", key.aliases, id, holder)
  redis.call("ZADD", key.alias_checks, now + ALIAS_CHECK_MS, id)
end

local reply, fields, logged = {"added"}, {}, {args.range}
for i, is_remembered in ipairs(redis.call("HMGET", key.relayed, unpack(args.tokens))) do
  local token, spec, data = args.tokens[i], args.specs[args.places[i]], next_argument()
  local refusal = not is_remembered and not spec.is_stored and refusal_for(spec)
  if refusal then
    reply[#reply + 1], reply[#reply + 2] = token, refusal
  else
    if not is_remembered and not spec.is_stored then add(spec, spec.id or token, data, args.times[i]) end
    fields[#fields + 1], fields[#fields + 2], logged[#logged + 1] = token, "", token
  end
end
if fields[1] then
  redis.call("HSET", key.relayed, unpack(fields))
  redis.call("ZADD", key.relay_log .. args.outbox, NOW, table.concat(logged, " "))
end
chores.follow_up()
return reply
