"""One thread's held connections: runs scripts, retries, and turns failures into StoreError."""

import os
import time
from collections.abc import Callable
from typing import Any

import redis.exceptions as errors
from hiredis import pack_command

from conqueue.lib.codec import decode, dump
from conqueue.lib.exceptions import ConfigError, StoreError
from conqueue.store import keys
from conqueue.store.scripts import script
from conqueue.store.topology import Connection, Node, Topology

Argument = bytes | str | int
TIMEOUT_SECONDS = 3.0
# With the last try's timeout, this keeps every call under 10 s.
PATIENCE_SECONDS = 4.0

_PASSING = (errors.ConnectionError, errors.TimeoutError, errors.ReadOnlyError)
# redis-py counts these as connection errors, but trying again cannot help.
_LASTING = (errors.AuthenticationError, errors.AuthenticationWrongNumberOfArgsError)


class LostReply(StoreError):
    """The call failed in a way that leaves open whether it ran."""


class Link:
    """Not safe across threads or forks. Every script is safe to run twice, so it may re-send."""

    def __init__(
        self,
        topology: Topology,
        *,
        timeout: float = TIMEOUT_SECONDS,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self.topology = topology
        self.name = os.urandom(8).hex()
        self._timeout = timeout
        self._patience = patience
        self._connections: dict[Node, Connection] = {}
        self._by_shard: dict[int, Connection] = {}
        self._keys = [keys.script_keys(base) for base in topology.bases]
        self._calls = 0
        # Any script may end a task, or the dependent of one.
        self._budgets: dict[str, object] = {
            "crash_retries": topology.settings.crash_retries,
            "result_ttl_ms": topology.settings.policy.result_ttl_ms,
        }

    def next_call(self) -> int:
        """A number by which, with `name`, a script knows a call that it has seen before."""
        self._calls += 1
        return self._calls

    def run(self, shard: int, name: str, /, *arguments: Argument, **inputs: object) -> Any:
        """Run a script. Named inputs travel as JSON in the first argument; None is left out."""
        if inputs or not arguments:
            named = {k: v for k, v in inputs.items() if v is not None}
            arguments = (dump(self._budgets | named), *arguments)
        return self._persist(shard, lambda to: self._evaluate(to, shard, name, arguments))

    def run_once(self, shard: int, name: str, /, *arguments: Argument, **inputs: object) -> Any:
        """Run a script that uses once.lua, and decode its reply."""
        inputs.update(sender=self.name, call=self.next_call())
        return decode(self.run(shard, name, *arguments, **inputs))

    def command(self, shard: int, *words: Argument) -> Any:
        """Send a command that only reads to the node that has the shard."""
        return self._persist(shard, lambda to: ask(to, *words))

    def close(self) -> None:
        for connection in self._connections.values():
            connection.disconnect()  # type: ignore[no-untyped-call]
        self._connections.clear()
        self._by_shard.clear()

    def _persist(self, shard: int, act: Callable[[Connection], Any]) -> Any:
        started, pause, unsure = time.monotonic(), 0.01, False
        while True:
            held = self._by_shard.get(shard)
            connection = None
            try:
                connection = held or self._connect(shard)
                return act(connection)
            except errors.RedisError as error:
                broke = isinstance(error, errors.ConnectionError | errors.TimeoutError)
                unsure |= broke and connection is not None
                if not _may_pass(error):
                    raise explain(error, self.topology, unsure) from None
                self._drop(shard)
                waited = time.monotonic() - started
                # A held connection may have closed long ago, so a new one always gets a try.
                if waited >= self._patience and not (held and waited < 0.1):
                    raise explain(error, self.topology, unsure) from None
            except BaseException:
                self._drop(shard)  # interrupted: a reply may still be on its way
                raise
            if not held:
                time.sleep(pause)
                pause = min(pause * 2, 0.25)

    def _connect(self, shard: int) -> Connection:
        node = self.topology.node_of(shard, self._timeout)
        if node not in self._connections:
            connection = self.topology.connection(node, self._timeout)
            self._check_server(connection)
            self._connections[node] = connection
        connection = self._by_shard[shard] = self._connections[node]
        self._check_format(connection, shard)
        return connection

    def _drop(self, shard: int) -> None:
        self.topology.forget()
        if broken := self._by_shard.get(shard):
            broken.disconnect()  # type: ignore[no-untyped-call]
            self._by_shard = {k: v for k, v in self._by_shard.items() if v is not broken}
            self._connections = {k: v for k, v in self._connections.items() if v is not broken}

    def _evaluate(
        self, connection: Connection, shard: int, name: str, arguments: tuple[Argument, ...]
    ) -> Any:
        source, sha = script(name)
        declared = self._keys[shard]
        try:
            return ask(connection, b"EVALSHA", sha, len(declared), *declared, *arguments)
        except errors.NoScriptError:
            return ask(connection, b"EVAL", source, len(declared), *declared, *arguments)

    def _check_server(self, connection: Connection) -> None:
        facts, address = server_facts(connection), self.topology.address
        if int(facts.get("redis_version", "7").split(".")[0]) < 7:
            raise ConfigError(
                f"Redis at {address} is version {facts['redis_version']}; use Redis 7+ or Valkey."
            )
        policy = facts.get("maxmemory_policy", "")
        evicts = policy.startswith("allkeys") and facts.get("maxmemory") != "0"
        if evicts and not self.topology.settings.allow_eviction:
            raise ConfigError(
                f"Redis at {address} has maxmemory-policy {policy}, which deletes queues when it "
                "is full. Set the policy to noeviction, or set ALLOW_EVICTION = True."
            )

    def _check_format(self, connection: Connection, shard: int) -> None:
        ours = dump({"format": keys.FORMAT, "shards": len(self._keys)})
        stored_format, _ = map(int, self._evaluate(connection, shard, "hello", (ours,)))
        if stored_format > keys.FORMAT:
            raise ConfigError(
                f"Redis at {self.topology.address} holds conqueue's format {stored_format}, and "
                f"this version reads format {keys.FORMAT}. Upgrade conqueue."
            )


def ask(connection: Connection, *words: Argument) -> Any:
    # redis-py's own packing looks at each argument in Python, which doubles a bulk add's cost.
    packed = pack_command(words)  # type: ignore[arg-type]
    connection.send_packed_command([packed], False)  # type: ignore[no-untyped-call]
    return connection.read_response()


def server_facts(connection: Connection, *sections: str) -> dict[str, str]:
    """INFO as a dict; empty where an ACL or a hosted service withholds the command."""
    try:
        lines = ask(connection, "INFO", *sections).decode(errors="replace").splitlines()
    except errors.ResponseError as error:
        if _may_pass(error):
            raise
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def explain(error: Exception, topology: Topology, unsure: bool = False) -> StoreError:
    where = f"Redis at {topology.address}"
    cause = str(error).partition(" script: ")[0].rstrip(".")
    if isinstance(error, errors.OutOfMemoryError):
        message = f"{where} is full. Let workers drain its queues, or raise its maxmemory."
    elif isinstance(error, _LASTING):
        message = f"{where} refused the login ({cause}). Check the user and the password."
    elif _may_pass(error):
        message = (
            f"{where} is unreachable ({cause}). "
            "Start it, or point REDIS_URL or REDIS_SERVER_INFO at one that runs."
        )
    else:
        message = f"{where} refused a command: {cause}."
    return LostReply(message) if unsure else StoreError(message)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, _LASTING):
        return False
    return isinstance(error, _PASSING) or str(error).startswith("BUSY ")
