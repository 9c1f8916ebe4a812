-- Inputs: outbox, age_ms, offset, count. It drops some aliases whose tasks are gone.
-- Replies {some lines of the log that are that old, each "FIRST LAST TOKEN ..."; the aliases still due}.
--use even_when_full, results
for _, id in ipairs(redis.call("ZRANGEBYSCORE", key.alias_checks, "-inf", NOW, "LIMIT", 0, 250)) do
  if results.task_exists(redis.call("HGET", key.aliases, id) or "") then
    redis.call("ZADD", key.alias_checks, now + ALIAS_CHECK_MS, id)
  else
    redis.call("HDEL", key.aliases, id)
    redis.call("ZREM", key.alias_checks, id)
  end
end
return {
  redis.call("ZRANGEBYSCORE", key.relay_log .. args.outbox, "-inf", now - args.age_ms, "LIMIT", args.offset, args.count),
  redis.call("ZCOUNT", key.alias_checks, "-inf", NOW),
}
