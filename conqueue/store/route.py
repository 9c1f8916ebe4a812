"""The way to one shard: a connection to its node, which other shards may share."""

import select
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from redis.exceptions import ConnectionError, NoScriptError, ResponseError

from conqueue.lib.codec import dump
from conqueue.store import keys
from conqueue.store.scripts import script
from conqueue.store.servers import Argument, Unconfirmed, ask, send, server_facts
from conqueue.store.topology import Connection, Node, Topology

_RECOUNT_SECONDS = 1.0


class Parking(NamedTuple):
    """A script runs when `doorbell` is pushed to, or after `seconds`, unless a descriptor stirs."""

    doorbell: str
    seconds: int
    descriptors: Sequence[int]


class Unparked(Exception):
    """The wait was given up. Closing the connection withdraws the script, unless it has run."""


class Route:
    """Its methods raise redis-py's errors."""

    def __init__(self, topology: Topology, shard: int, node: Node, connection: Connection) -> None:
        self.node = node
        self.connection = connection
        self._fixed_replicas = topology.settings.wait_for_replicas
        declared = keys.script_keys(topology.bases[shard])
        self._keys: tuple[Argument, ...] = (len(declared), *declared)
        self._replicas = 0
        # Where failovers are automatic, a replica that has just come can be promoted soon.
        self._alone_seconds = 0.1 if topology.fails_over else _RECOUNT_SECONDS
        self._recount_at = 0.0

    def evaluate(self, name: str, arguments: tuple[Argument, ...]) -> Any:
        source, sha = script(name)
        try:
            return ask(self.connection, b"EVALSHA", sha, *self._keys, *arguments)
        except NoScriptError:
            return ask(self.connection, b"EVAL", source, *self._keys, *arguments)

    def evaluate_when_rung(
        self, name: str, arguments: tuple[Argument, ...], parking: Parking
    ) -> Any:
        """Send the script now, to run when the doorbell rings: that saves a round trip then."""
        call = (b"EVALSHA", script(name).sha, *self._keys, *arguments)
        send(self.connection, (b"BLPOP", parking.doorbell, parking.seconds), call)
        poller = select.poll()
        for descriptor in (self.connection._sock, *parking.descriptors):
            poller.register(descriptor, select.POLLIN)  # type: ignore[arg-type]
        for ready, _ in poller.poll(parking.seconds * 1000):
            if ready in parking.descriptors:
                raise Unparked
        try:
            self.connection.read_response()
        except ResponseError as error:  # such as a demotion; the script's reply is still to come
            raise ConnectionError(str(error)) from None
        try:
            return self.connection.read_response()
        except NoScriptError:
            return self.evaluate(name, arguments)

    def evaluate_safely(self, name: str, arguments: tuple[Argument, ...], wait_ms: int) -> Any:
        """Return only once the replicas have what the script wrote."""
        wanted = self.replicas_wanted()
        reply = self.evaluate(name, arguments)
        if wanted and (confirmed := ask(self.connection, "WAIT", wanted, wait_ms)) < wanted:
            raise Unconfirmed(
                f"{confirmed} of {wanted} replicas confirmed it in {wait_ms / 1000:g} s"
            )
        return reply

    def replicas_wanted(self) -> int:
        if self._fixed_replicas is not None:
            return self._fixed_replicas
        if time.monotonic() >= self._recount_at:
            self._replicas = self._has_replica()
            self._recount_at = time.monotonic() + (
                _RECOUNT_SECONDS if self._replicas else self._alone_seconds
            )
        return self._replicas

    def _has_replica(self) -> int:
        """Or had one a moment ago: a replica that was cut off may be the next primary."""
        facts = server_facts(self.connection, "replication")
        if facts.get("repl_backlog_active") == "0":
            return 0
        if facts:
            online = any("state=online" in value for value in facts.values())
        else:
            online = ask(self.connection, "WAIT", 0, 1) > 0  # it counts the replicas that keep up
        primary = facts.get("master_replid") or repr(self.node)
        return int(self.evaluate("replicated", (dump({"primary": primary, "online": online}),)))
