-- Store some items of a copy. Inputs: items, as restoring.py writes them, each with a `kind` and a
-- `count`; then that many arguments for each. Replies, for each, 1 if it was new and otherwise 0.
--use chores, lists, records, restoring, results
if records.are_format_1() then return records.refusal("copies") end
for _, item in ipairs(args.items) do
  local list = item.kind == "queue" and key.ready .. item.name
  if list and not lists.call("LLEN", list) then return lists.refusal(list) end
end
redis.call("HSETNX", key.meta, "tickets", 0) -- the first write, which a full Redis refuses

-- What has come is remembered by a hash of its `subject`. Redis packs a set of up to 512 whole
-- numbers into 8 bytes each, hence the many sets.
local function memory_of(subject)
  local hash = redis.sha1hex(subject)
  return key.copied .. hash:sub(1, 3), string.format("%d", tonumber(hash:sub(4, 16), 16))
end

local function is_first(subject)
  return redis.call("SADD", memory_of(subject)) == 1
end

local ITEMS = {}

function ITEMS.task(item, values)
  if not is_first(item.subject) or item.is_elsewhere or results.task_exists(item.id) then return false end
  restoring.task(item, values[1])
  return true
end

-- Some of what a durable task keeps. All of that comes ahead of the task, from the start again if a
-- copy was killed in between.
function ITEMS.part(item, values)
  if redis.call("SISMEMBER", memory_of(item.subject)) == 1 or results.task_exists(item.id) then return end
  local name = ({steps = key.steps, mail = key.mail, stream = key.stream, children = key.children})[item.name] .. item.id
  if item.offset == 0 then redis.call("UNLINK", name) end
  if item.name == "children" then return redis.call("SADD", name, unpack(values)) end
  if item.name ~= "stream" then return redis.call("HSET", name, unpack(values)) end
  if redis.call("LLEN", name) == item.offset then redis.call("RPUSH", name, unpack(values)) end
end

function ITEMS.queue(item)
  local hash = key.queue .. item.name
  redis.call("SADD", key.queues, item.name)
  if redis.call("HEXISTS", hash, "ttl_ms") == 0 then -- no worker has served it here
    if item.is_ordered and redis.call("HSETNX", hash, "limits", '{"ordered":true}') == 1 then
      redis.call("SADD", key.limited, item.name)
    end
    if item.keeps_endings and redis.call("HSETNX", hash, "hooked", 0) == 1 then redis.call("ZADD", key.hooked, 0, item.name) end
  end
  return item.is_paused and is_first("pause " .. item.name) and redis.call("HSETNX", hash, "paused", 1) == 1
end

function ITEMS.schedule(item, values)
  local schedule = key.schedule .. item.name
  if not is_first("schedule " .. item.name) or item.is_elsewhere or redis.call("EXISTS", schedule) == 1 then return false end
  redis.call("HSET", schedule, unpack(values))
  return redis.call("ZADD", key.ticks, item.next, item.name)
end

function ITEMS.string(item)
  if redis.call("HGET", key.task .. item.group, "status") ~= "waiting" then return end
  redis.call("HSETNX", key.seen .. item.group, item.digest, item.id)
end

function ITEMS.rows(item, tokens)
  for _, token in ipairs(tokens) do redis.call("HSET", key.relayed, token, "") end
  redis.call("ZADD", key.relay_log .. item.outbox, "NX", item.at, item.range .. " " .. table.concat(tokens, " "))
end

function ITEMS.alias(item)
  if not results.task_exists(item.id) or redis.call("HSETNX", key.aliases, item.alias, item.id) == 0 then return end
  redis.call("ZADD", key.alias_checks, now + ALIAS_CHECK_MS, item.alias)
end

function ITEMS.stamp(item)
  redis.call("HSET", key.meta, "stamp", item.name)
end

local reply = {}
for i, item in ipairs(args.items) do
  reply[i] = ITEMS[item.kind](item, next_arguments(item.count)) and 1 or 0
end
chores.follow_up()
return reply
