"""Speaking to one server: commands, what it says of itself, and what its errors mean."""

from typing import Any

import redis.exceptions as errors
from hiredis import pack_command

from conqueue.lib.exceptions import ConfigError, StoreError
from conqueue.store.topology import Connection, Topology

Argument = bytes | str | int

BROKEN = (errors.ConnectionError, errors.TimeoutError)
# A slot is moving. Our scripts refuse to run until it has arrived: see keys.script_keys.
MOVING = (errors.AskError, errors.TryAgainError)
_PASSING = (*BROKEN, *MOVING, errors.ReadOnlyError, errors.ClusterDownError)
# redis-py counts these as connection errors, but trying again cannot help.
_LASTING = (errors.AuthenticationError, errors.AuthenticationWrongNumberOfArgsError)
_SCHEMES = {
    "standalone": "redis://",
    "cluster": "redis+cluster://",
    "sentinel": "redis+sentinel://",
}


class LostReply(StoreError):
    """The call failed in a way that leaves open whether it took effect."""


class Refusal(StoreError):
    """Another try, or another shard, would do no better."""


class Unconfirmed(errors.RedisError):
    """The primary has a write, and too few replicas have said that they do."""


def ask(connection: Connection, *words: Argument) -> Any:
    # redis-py's own packing looks at each argument in Python, which doubles a bulk add's cost.
    packed = pack_command(words)  # type: ignore[arg-type]
    connection.send_packed_command([packed], False)  # type: ignore[no-untyped-call]
    return connection.read_response()


def send(connection: Connection, *commands: tuple[Argument, ...]) -> None:
    packed = b"".join(map(pack_command, commands))  # type: ignore[arg-type]
    connection.send_packed_command([packed], False)  # type: ignore[no-untyped-call]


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
        raise ConfigError(f"{where} is in {mode} mode; start REDIS_URL with {_SCHEMES[mode]}.")
    if int(facts.get("redis_version", "7").split(".")[0]) < 7:
        raise ConfigError(f"{where} is version {facts['redis_version']}; use Redis 7+ or Valkey.")
    policy = facts.get("maxmemory_policy", "")
    evicts = policy.startswith("allkeys") and facts.get("maxmemory") != "0"
    if evicts and not topology.settings.allow_eviction:
        raise ConfigError(
            f"{where} has maxmemory-policy {policy}, which deletes queues when it is full. "
            "Set the policy to noeviction, or set ALLOW_EVICTION = True."
        )


def may_pass(error: Exception) -> bool:
    if isinstance(error, _LASTING):
        return False
    return isinstance(error, _PASSING) or str(error).startswith(("BUSY ", "UNBLOCKED "))


def explain(error: Exception, topology: Topology, unsure: bool) -> StoreError:
    where = f"Redis at {topology.address}"
    cause = str(error).partition(" script: ")[0].rstrip(".")
    if isinstance(error, errors.OutOfMemoryError):
        message = f"{where} is full. Let workers drain its queues, or raise its maxmemory."
    elif isinstance(error, Unconfirmed):
        message = (
            f"{where} took the write, but {cause}, so a failover could lose it. Check its "
            "replicas; WAIT_FOR_REPLICAS = 0 accepts that risk."
        )
    elif isinstance(error, _LASTING):
        message = f"{where} refused the login ({cause}). Check the user and the password."
    elif isinstance(error, MOVING):
        message = f"{where} has been moving a slot for too long. Let the resharding finish."
    elif may_pass(error):
        message = (
            f"{where} is unreachable ({cause}). "
            "Start it, or point REDIS_URL or REDIS_SERVER_INFO at one that runs."
        )
    else:
        message = f"{where} refused a command: {cause}."
    if unsure:
        return LostReply(message)
    hopeful = may_pass(error) or isinstance(error, errors.OutOfMemoryError)
    return StoreError(message) if hopeful else Refusal(message)
