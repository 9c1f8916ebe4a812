"""A link's open connections, one for each node, and the route to each shard over them."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import redis
import redis.exceptions as errors

from conqueue.lib.codec import dump
from conqueue.lib.exceptions import ConfigError
from conqueue.store.redis import keys
from conqueue.store.redis.connection import servers
from conqueue.store.redis.connection.errors import BROKEN, MOVING, Diagnosed, Unconfirmed, may_pass
from conqueue.store.redis.connection.route import Route, evaluate_together
from conqueue.store.redis.connection.topology import Connection, Node, Topology


class Routes:
    """Not safe across threads or forks. `connecting` is held while a connection opens.

    With `insists`, it also tries a node that the topology has set aside for being silent.
    """

    def __init__(
        self, topology: Topology, timeout: float, connecting: "threading.Lock | None", insists: bool
    ) -> None:
        self.held: dict[int, Route] = {}
        self.trying: Node | None = None  # the node of the last `open`
        self._topology = topology
        self._timeout = timeout
        self._connecting: AbstractContextManager[object] = connecting or nullcontext()
        self._insists = insists
        self._connections: dict[Node, Connection] = {}

    def find(self, shard: int) -> Route | None:
        """The route that is held, if it is still right."""
        route = self.held.get(shard)
        if route and not self._topology.has_moved(shard, route.node, self._connecting):
            return route
        return None

    def locate(self, shard: int) -> Node:
        with self._connecting:
            return self._topology.node_of(shard, self._timeout, even_if_silent=self._insists)

    def open(self, shard: int) -> Route:
        """Connect, and check the format of every shard on that node, in the same round trip."""
        self.trying = None
        node = self.trying = self.locate(shard)
        if node not in self._connections:
            connection = self._topology.connection(node, self._timeout)
            with self._connecting:
                connection.connect()  # type: ignore[no-untyped-call]
            servers.check_server(connection, self._topology)
            self._connections[node] = connection
        shards = {shard} | (set(self._topology.shards_on(node)) - self.held.keys())
        routes = {one: Route(self._topology, one, node, self._connections[node]) for one in shards}
        recorded = self._greet(routes)
        for one, reply in recorded.items():
            if not isinstance(reply, Exception):
                self._check_format(reply)
                self.held[one] = routes[one]
                if int(reply[0]) == keys.FORMAT:
                    self._topology.upgraded.add(one)
        if isinstance(recorded[shard], Exception):
            raise recorded[shard]
        return routes[shard]

    def recover(self, shard: int, node: Node | None, error: Exception, seconds: float) -> bool:
        """Drop what the error puts in doubt. Returns whether another try could do better."""
        # Any longer, and it was probably this process that was frozen.
        seconds = min(seconds, self._topology.options(self._timeout)["socket_timeout"] or seconds)
        if isinstance(error, Unconfirmed):
            self._topology.note_failure(node, error, seconds)
            return self._follow_failover(shard, node)
        # The name of a node that has become a replica may lead to the new primary by now.
        if node and isinstance(error, (*BROKEN, errors.ReadOnlyError)):
            self._disconnect(node)
        if not may_pass(error):
            return False
        self.held.pop(shard, None)
        if isinstance(error, errors.MovedError) or not isinstance(error, MOVING):
            self._topology.note_failure(node, error, seconds)
        return True

    def drop(self, shard: int) -> None:
        if route := self.held.get(shard):
            self._disconnect(route.node)

    def close(self) -> None:
        for node in list(self._connections):
            self._disconnect(node)

    def _follow_failover(self, shard: int, node: Node | None) -> bool:
        try:
            moved = self.locate(shard) != node
        except errors.RedisError:
            return False  # the caller reports the write that was not confirmed
        if moved:
            self.held.pop(shard, None)
        return moved

    def _disconnect(self, node: Node) -> None:
        if connection := self._connections.pop(node, None):
            connection.disconnect()  # type: ignore[no-untyped-call]
        self.held = {shard: route for shard, route in self.held.items() if route.node != node}

    def _greet(self, routes: dict[int, Route]) -> dict[int, Any]:
        """Each shard's format and number of shards, which are recorded if they are missing."""

        def hello(shards: Sequence[int], /, **inputs: int) -> dict[int, Any]:
            replies = evaluate_together([(routes[one], "hello", (dump(inputs),)) for one in shards])
            return dict(zip(shards, replies, strict=True))

        recorded = hello(list(routes))
        new = [one for one, reply in recorded.items() if isinstance(reply, list) and not reply[0]]
        if new:
            # Every number of shards has shard 0, so it has the say.
            if 0 not in routes and 0 not in self.held:
                trying = self.trying
                self.open(0)
                self.trying = trying
            elif 0 in routes and 0 not in new and isinstance(recorded[0], list):
                self._check_format(recorded[0])
            recorded |= hello(new, format=keys.FORMAT, shards=len(self._topology.bases))
        return recorded

    def _check_format(self, recorded: list[bytes]) -> None:
        stored_format, shards = map(int, recorded)
        where, ours = f"Redis at {self._topology.address}", len(self._topology.bases)
        if stored_format > keys.FORMAT:
            raise ConfigError(
                f"{where} holds conqueue's format {stored_format}, and this version reads format "
                f"{keys.FORMAT}. Upgrade conqueue."
            )
        if shards != ours:
            raise ConfigError(
                f"SHARDS is {ours}, but {where} has {shards} for this PREFIX. "
                f"Set SHARDS = {shards}, or use a new one."
            )


_LISTEN_SECONDS = 0.2
_HUNG_UP = ("Broken pipe", "reset by peer", "closed by server")


def diagnose(error: redis.RedisError, topology: Topology, node: Node | None) -> redis.RedisError:
    """A better error, or the same."""
    text, uses_tls = str(error), topology.options(0).get("ssl")
    if uses_tls and "No such file" in text:
        return Diagnosed("needs a file that is missing. Check ssl_ca_certs and ssl_certfile.")
    if uses_tls and "Timeout connecting" in text:
        return Diagnosed(
            "is unreachable, or did not answer the TLS handshake. If it has no TLS, use redis://."
        )
    if not any(sign in text for sign in _HUNG_UP) or topology.in_process:
        return error
    if "max number of clients" in (greeting := _greeting(topology, node or topology.first_node)):
        return redis.ConnectionError(greeting)
    return Diagnosed(
        f"closed a new connection ({text.rstrip('.')}). It may be stopping or at its maxclients"
        + ("." if uses_tls else ", or it may need TLS, as in rediss://.")
    )


def _greeting(topology: Topology, node: Node) -> str:
    """Redis says why it turns a client away, but one that writes first may never hear it."""
    connection: Any = topology.connection(node, _LISTEN_SECONDS)
    with suppress(OSError, redis.RedisError), connection._connect() as socket:
        return str(socket.recv(200).decode(errors="replace"))
    return ""
