"""One thread's held connections: runs scripts, retries, and turns failures into StoreError."""

import os
import time
from collections.abc import Callable
from typing import Any

import redis.exceptions as errors

from conqueue.lib.codec import decode, dump
from conqueue.lib.exceptions import ConfigError
from conqueue.store import keys, servers
from conqueue.store.route import Parking, Route
from conqueue.store.servers import Argument, Unconfirmed
from conqueue.store.topology import Connection, Node, Topology

TIMEOUT_SECONDS = 3.0
# With the last try's timeout, this keeps every call under 10 s.
PATIENCE_SECONDS = 4.0
_MOVING_PATIENCE = 2  # times as much: those tries are answered at once


class Link:
    """Not safe across threads or forks. Every script is safe to run twice, so it may re-send.

    `patience` is how long a call keeps trying. One that may have taken effect tries for
    `unsure_patience` in its place.
    """

    def __init__(
        self,
        topology: Topology,
        *,
        timeout: float = TIMEOUT_SECONDS,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self.topology = topology
        self.name = os.urandom(8).hex()
        self.patience = self.unsure_patience = patience
        self._timeout = timeout
        self._connections: dict[Node, Connection] = {}
        self._routes: dict[int, Route] = {}
        self._trying: Node | None = None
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

    def run(
        self,
        shard: int,
        name: str,
        /,
        *arguments: Argument,
        wait_ms: int = 0,
        parking: Parking | None = None,
        **inputs: object,
    ) -> Any:
        """Run a script. Named inputs travel as JSON in the first argument; None is left out.

        With `wait_ms`, it waits that long at most for replicas to have the script's writes.
        """
        if inputs or not arguments:
            named = {k: v for k, v in inputs.items() if v is not None}
            try:
                arguments = (dump(self._budgets | named), *arguments)
            except UnicodeEncodeError as error:
                raise ConfigError(f"{error.object!r:.100} is not valid Unicode.") from None
        if parking:
            return self._persist(shard, Route.evaluate_when_rung, name, arguments, parking)
        if wait_ms:
            return self._persist(shard, Route.evaluate_safely, name, arguments, wait_ms)
        return self._persist(shard, Route.evaluate, name, arguments)

    def run_once(self, shard: int, name: str, /, *arguments: Argument, **inputs: Any) -> Any:
        """Run a script that uses once.lua, and decode its reply."""
        inputs.update(sender=self.name, call=self.next_call())
        return decode(self.run(shard, name, *arguments, **inputs))

    def command(self, shard: int, *words: Argument) -> Any:
        """Send a command that only reads to the node that has the shard."""
        return self._persist(shard, lambda route: servers.ask(route.connection, *words))

    def node_of(self, shard: int) -> Node:
        node: Node = self._persist(shard, lambda route: route.node)
        return node

    def note_replicas(self, shard: int) -> None:
        """Record whether the shard has a replica, for clients that come after it is cut off."""
        self._persist(shard, Route.replicas_wanted)

    def close(self) -> None:
        for node in list(self._connections):
            self._disconnect(node)

    def _persist(self, shard: int, act: Callable[..., Any], *arguments: object) -> Any:
        started = tried = time.monotonic()
        pause, unsure = 0.01, False
        while True:
            held = route = self._routes.get(shard)
            try:
                if route is None or self.topology.has_moved(shard, route.node):
                    route = None
                    route = self._connect(shard)
                return act(route, *arguments)
            except errors.RedisError as error:
                now = time.monotonic()
                unsure |= route is not None and _leaves_doubt(error)
                hopeful = self._recover(shard, route, error, now - tried)
                patience = self.unsure_patience if unsure else self.patience
                patience *= _MOVING_PATIENCE if isinstance(error, servers.MOVING) else 1
                # A held connection may have closed long ago, so a new one always gets a try.
                in_time = now - started < max(patience, 0.1 if held else 0)
                if not (hopeful and in_time):
                    raise servers.explain(error, self.topology, unsure) from None
            except BaseException:
                self.close()  # interrupted: a reply may still be on its way
                raise
            if not held:
                time.sleep(pause)
                pause = min(pause * 2, 0.25)
            tried = time.monotonic()

    def _recover(self, shard: int, route: Route | None, error: Exception, seconds: float) -> bool:
        """Drop what the error puts in doubt. Returns whether another try could do better."""
        if not servers.may_pass(error) and not isinstance(error, Unconfirmed):
            return False
        node = route.node if route else self._trying
        if not isinstance(error, Unconfirmed):
            self._routes.pop(shard, None)
        # The name of a node that has become a replica may lead to the new primary by now.
        if node and isinstance(error, (*servers.BROKEN, errors.ReadOnlyError)):
            self._disconnect(node)
        if isinstance(error, errors.MovedError) or not isinstance(error, servers.MOVING):
            self.topology.note_failure(node, error, seconds)
        if not isinstance(error, Unconfirmed):
            return True
        try:
            moved = self.topology.node_of(shard, self._timeout) != node
        except errors.RedisError:
            return False
        if moved:
            self._routes.pop(shard, None)
        return moved

    def _connect(self, shard: int) -> Route:
        self._trying = None
        node = self._trying = self.topology.node_of(shard, self._timeout)
        if node not in self._connections:
            connection = self.topology.connection(node, self._timeout)
            servers.check_server(connection, self.topology)
            self._connections[node] = connection
        route = Route(self.topology, shard, node, self._connections[node])
        self._check_format(route, shard)
        self._routes[shard] = route
        return route

    def _disconnect(self, node: Node) -> None:
        if connection := self._connections.pop(node, None):
            connection.disconnect()  # type: ignore[no-untyped-call]
        self._routes = {k: route for k, route in self._routes.items() if route.node != node}

    def _check_format(self, route: Route, shard: int) -> None:
        ours = dump({"format": keys.FORMAT, "shards": len(self.topology.bases)})
        recorded = route.evaluate("hello", (b"{}",))
        if not recorded[0]:
            if shard:
                self.node_of(0)  # every number of shards has this one, so it has the say
            recorded = route.evaluate("hello", (ours,))
        stored_format, shards = map(int, recorded)
        where = f"Redis at {self.topology.address}"
        if stored_format > keys.FORMAT:
            raise ConfigError(
                f"{where} holds conqueue's format {stored_format}, and this version reads format "
                f"{keys.FORMAT}. Upgrade conqueue."
            )
        if shards != len(self.topology.bases):
            raise ConfigError(
                f"SHARDS is {len(self.topology.bases)}, but {where} has {shards} for this PREFIX. "
                f"Set SHARDS = {shards}, or use a new one."
            )


def _leaves_doubt(error: Exception) -> bool:
    # UNBLOCKED: a primary was demoted while we waited for its replicas.
    return isinstance(error, (*servers.BROKEN, Unconfirmed)) or str(error).startswith("UNBLOCKED ")
