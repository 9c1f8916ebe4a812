"""Speaking to one server: commands, and what it says of itself."""

from typing import Any

import redis.exceptions as errors
from hiredis import pack_command

from conqueue.lib.exceptions import ConfigError
from conqueue.store.redis.connection.errors import may_pass
from conqueue.store.redis.connection.topology import Connection, Topology

Argument = bytes | str | int
Command = tuple[Argument, ...]

_SCHEMES = {
    "standalone": "redis://",
    "cluster": "redis+cluster://",
    "sentinel": "redis+sentinel://",
}


def ask(connection: Connection, *words: Argument) -> Any:
    send(connection, words)
    return connection.read_response()


def send(connection: Connection, *commands: Command) -> None:
    connection.send_packed_command([pack(*commands)], False)  # type: ignore[no-untyped-call]


def pack(*commands: Command) -> bytes:
    # redis-py's own packing looks at each argument in Python, which doubles a bulk add's cost.
    parts: list[bytes] = []
    for command in commands:
        if command[0] != "SET":
            parts.append(pack_command(command))  # type: ignore[arg-type]
            continue
        parts.append(b"*%d\r\n" % len(command))  # hiredis would copy a large value three times
        for word in command:
            text = word if isinstance(word, bytes) else str(word).encode()
            parts += (b"$%d\r\n" % len(text), text, b"\r\n")
    return b"".join(parts)


def server_facts(connection: Connection, *sections: str) -> dict[str, str]:
    """INFO as a dict; empty where an ACL or a hosted service withholds the command."""
    try:
        lines = ask(connection, "INFO", *sections).decode(errors="replace").splitlines()
    except errors.ResponseError as error:
        if may_pass(error):
            raise
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def check_server(connection: Connection, topology: Topology) -> None:
    facts, where = server_facts(connection), f"Redis at {topology.address}"
    mode = facts.get("redis_mode") or facts.get("server_mode") or topology.mode
    if mode != topology.mode and mode in _SCHEMES:
        raise ConfigError(
            f"{where} is in {mode} mode; start {topology.url_setting} with {_SCHEMES[mode]}."
        )
    if int(facts.get("redis_version", "7").split(".")[0]) < 7:
        raise ConfigError(f"{where} is version {facts['redis_version']}; use Redis 7+ or Valkey.")
    policy = facts.get("maxmemory_policy", "")
    evicts = policy.startswith("allkeys") and facts.get("maxmemory") != "0"
    if evicts and not topology.settings.allow_eviction:
        raise ConfigError(
            f"{where} has maxmemory-policy {policy}, which deletes queues when it is full. "
            "Set the policy to noeviction, or set ALLOW_EVICTION = True."
        )
