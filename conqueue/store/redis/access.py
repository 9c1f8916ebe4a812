"""The check that starts every script that writes.

Redis does not roll back, so a command that is refused between two writes would lose a task. A
script therefore asks about all of its commands before it runs one. An ACL cannot change while a
script runs, so the answer holds.
"""

import re
from functools import cache

# Each command that a script may use, with arguments of the right number. K stands for a key.
_READS = {
    "TIME": "",
    **dict.fromkeys(["EXISTS", "GET", "HGETALL", "HKEYS", "HLEN", "HVALS", "LLEN"], "K"),
    **dict.fromkeys(["PEXPIRETIME", "SMEMBERS", "ZCARD"], "K"),
    **dict.fromkeys(["HEXISTS", "HGET", "HMGET", "HSTRLEN", "LINDEX", "LPOS"], "K 0"),
    **dict.fromkeys(["SISMEMBER", "ZMSCORE", "ZRANK", "ZSCORE"], "K 0"),
    **dict.fromkeys(["GETRANGE", "LRANGE", "ZCOUNT", "ZRANGE", "ZRANGEBYSCORE"], "K 0 0"),
}
_WRITES = {
    **dict.fromkeys(["DEL", "LPOP", "PERSIST", "SPOP", "UNLINK"], "K"),
    **dict.fromkeys(["APPEND", "HDEL", "LPUSH", "PEXPIRE", "RPUSH", "SADD", "SREM", "ZREM"], "K 0"),
    **dict.fromkeys(["HINCRBY", "HINCRBYFLOAT", "HSET", "HSETNX", "LREM", "LSET"], "K 0 0"),
    **dict.fromkeys(["LTRIM", "SETBIT", "ZADD", "ZREMRANGEBYSCORE"], "K 0 0"),
    "SET": "K 0 get",
    "RENAME": "K K",
    "ZUNIONSTORE": "K 1 K",
}
COMMANDS = _READS | _WRITES

# The keys are made up, so that a pattern that allows only some of ours is refused too. A command
# that the server lacks makes acl_check_cmd raise. fakeredis has neither that function nor users.
_CHECK = """\
if redis.acl_check_cmd then
  local may, asked{key} = redis.acl_check_cmd, nil{its_name}
  local known, allowed = pcall(function()
{questions}
    return true
  end)
  if not known then
    return {{err = "REFUSED it lacks " .. asked .. ", which conqueue needs; undo rename-command"}}
  elseif not allowed then
    return {{err = "NOPERM conqueue needs " .. asked .. " on the keys ~" .. prefix .. "*"}}
  end
end
"""


def commands_in(source: str) -> list[str]:
    """PUBLISH is not among them: scripts run it with pcall, and do without it."""
    return sorted(set(re.findall(r'"([A-Z]+)"', source)) & COMMANDS.keys())


def check_for(source: str, *, always: bool = False) -> str:
    used = commands_in(source)
    if not (always or _may_stop_between_writes(source)):
        return ""
    questions = [_question(name, *COMMANDS[name].split()) for name in used]
    if "RPUSH" in used:
        questions.append(_question("RPUSH", 'base .. ":any"', "0"))
    key, name = (", K", ', base .. "#any"') if used != ["TIME"] else ("", "")
    return _CHECK.format(questions="\n".join(questions), key=key, its_name=name)


def _may_stop_between_writes(source: str) -> bool:
    """Not if its only write is sent with pcall, outside any loop or function."""
    writes = [name for name in re.findall(r'"([A-Z]+)"', source) if name in _WRITES]
    is_lone = len(writes) == 1 and re.search(
        rf'^local \w+ = redis.pcall\("{writes[0]}"', source, re.M
    )
    return bool(writes) and not is_lone


@cache
def _question(name: str, *words: str) -> str:
    arguments = "".join(
        f', "{word}"' if word.isalnum() and word != "K" else f", {word}" for word in words
    )
    return f'    asked = "{name}" if not may(asked{arguments}) then return false end'
