"""One thread's way to Redis: runs scripts, retries, and turns failures into StoreError."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from redis.exceptions import RedisError

from conqueue.lib.codec import decode, dump
from conqueue.lib.exceptions import StoreError, not_unicode
from conqueue.store.redis.connection import servers
from conqueue.store.redis.connection.errors import MOVING, leaves_doubt, may_pass
from conqueue.store.redis.connection.route import Parking, Route, evaluate_together
from conqueue.store.redis.connection.routes import Routes, diagnose
from conqueue.store.redis.connection.servers import Argument, Command
from conqueue.store.redis.connection.topology import Node, Topology

TIMEOUT_SECONDS = 3.0
# With the last try's timeout, this keeps every small call under 10 s.
PATIENCE_SECONDS = 4.0
REPLICA_WAIT_MS = 2000
_MOVING_PATIENCE = 2  # times as much: those tries are answered at once
# A held connection may have closed long ago, so a failure this quick always gets a new one.
_STALE_SECONDS = 0.5


class ScriptCall(NamedTuple):
    """One run of a script. `inputs` travel as JSON in the first argument; None is left out."""

    shard: int
    script: str
    inputs: Mapping[str, Any]
    arguments: Sequence[Argument] = ()


class Link:
    """Not safe across threads or forks. Every script is safe to run twice, so it may re-send.

    `patience` is how long a call keeps trying. One that may have taken effect tries for
    `unsure_patience` in its place. Once that has run out for a shard, every link of the process
    tries it only once for each call, until it answers.
    """

    def __init__(
        self,
        topology: Topology,
        *,
        timeout: float = TIMEOUT_SECONDS,
        patience: float = PATIENCE_SECONDS,
        connecting: "threading.Lock | None" = None,
        insists: bool = False,
    ) -> None:
        self.topology = topology
        self.name = os.urandom(8).hex()
        self.patience = self.unsure_patience = patience
        self._routes = Routes(topology, timeout, connecting, insists)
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
        ahead: Sequence[Command] = (),
        **inputs: object,
    ) -> Any:
        """Run a script, as `ScriptCall` describes.

        With `wait_ms`, it waits that long at most for replicas to have the script's writes.
        """
        if inputs or not arguments:
            arguments = self._with_inputs(inputs, arguments)
        if parking:
            return self._persist(shard, Route.evaluate_when_rung, name, arguments, parking)
        if ahead:
            return self._persist(shard, Route.evaluate_after, name, arguments, ahead)
        if wait_ms:
            return self._persist(shard, Route.evaluate_safely, name, arguments, wait_ms)
        return self._persist(shard, Route.evaluate, name, arguments)

    def run_once(self, shard: int, name: str, /, *arguments: Argument, **inputs: Any) -> Any:
        """Run a script that uses once.lua, and decode its reply."""
        return decode(self.run(shard, name, *arguments, **inputs, **self.once()))

    def once(self) -> dict[str, Any]:
        """The inputs that once.lua needs."""
        return {"sender": self.name, "call": self.next_call()}

    def run_many(self, calls: Sequence[ScriptCall], *, wait_ms: int = 0) -> list[Any]:
        """Run scripts in one round trip for each node, and wait for no outage to end.

        Returns the replies in order, with a StoreError in place of each that failed.
        """
        replies: dict[int, Any] = {}
        try:
            # The nodes that we know go first, so that they never wait for one that is silent.
            unreached = self._try_many(calls, range(len(calls)), replies, wait_ms)
            failures = self._open_routes({calls[index].shard for index in unreached})
            self._try_many(calls, unreached, replies, wait_ms)
        except BaseException:
            self.close()  # interrupted: a reply may still be on its way
            raise
        for index in unreached:
            if calls[index].shard in failures or index not in replies:
                replies[index] = failures.get(calls[index].shard) or self._lost_route()
        return [replies[index] for index in range(len(calls))]

    def command(self, shard: int, *words: Argument) -> Any:
        """Send a command that only reads to the node that has the shard."""
        return self._persist(shard, lambda route: servers.ask(route.connection, *words))

    def node_of(self, shard: int) -> Node:
        node: Node = self._persist(shard, lambda route: route.node)
        return node

    def has_only_memory(self) -> bool:
        """Whether some node is known to copy a write neither to a file nor to a replica."""
        for shards in self._shards_by_node():
            facts = self._persist(shards[0], lambda route: servers.server_facts(route.connection))
            if facts.get("aof_enabled") == "0" and not servers.has_replica(facts):
                return True
        return False

    def note_replicas(self) -> None:
        """Record which shards have a replica, for clients that come after it is cut off."""
        for shards in self._shards_by_node():
            if sighting := self._persist(shards[0], Route.look_for_replicas):
                raise_first(
                    self.run_many([ScriptCall(one, "replicated", sighting) for one in shards])
                )

    def close(self) -> None:
        self._routes.close()

    def _shards_by_node(self) -> list[list[int]]:
        """Of the shards that this link has reached."""
        by_node: dict[Node, list[int]] = defaultdict(list)
        for shard, route in self._routes.held.items():
            by_node[route.node].append(shard)
        return [*by_node.values()]

    def _with_inputs(self, inputs: Mapping[str, object], arguments: Sequence[Argument]) -> Command:
        named = {name: value for name, value in inputs.items() if value is not None}
        try:
            return dump(self._budgets | named), *arguments
        except UnicodeEncodeError as error:
            raise not_unicode(error) from None

    def _persist(self, shard: int, act: Callable[..., Any], *arguments: object) -> Any:
        started = tried = time.monotonic()
        pause, unsure, away = 0.01, False, self.topology.away
        if was_away := shard in away:
            self._routes.drop(shard)  # it is probably dead, and writing to it would leave doubt
        while True:
            held = route = self._routes.find(shard)
            try:
                route = route or self._routes.open(shard)
                reply = act(route, *arguments)
            except RedisError as error:
                now = time.monotonic()
                unsure |= route is not None and leaves_doubt(error)
                node = route.node if route else self._routes.trying
                hopeful = self._routes.recover(shard, node, error, now - tried)
                patience = 0 if was_away else self.unsure_patience if unsure else self.patience
                patience *= _MOVING_PATIENCE if isinstance(error, MOVING) else 1
                if not hopeful or now - started >= max(patience, _STALE_SECONDS if held else 0):
                    if hopeful and patience and may_pass(error) and not isinstance(error, MOVING):
                        away.add(shard)
                    elif not may_pass(error):
                        away.discard(shard)  # it has answered
                    cause = error if route else diagnose(error, self.topology, node)
                    raise self.topology.explain(cause, unsure) from None
            except BaseException:
                self.close()  # interrupted: a reply may still be on its way
                raise
            else:
                if was_away:
                    away.discard(shard)
                return reply
            if not held:
                time.sleep(pause)
                pause = min(pause * 2, 0.25)
            tried = time.monotonic()

    def _try_many(
        self,
        calls: Sequence[ScriptCall],
        indexes: Sequence[int],
        replies: dict[int, Any],
        wait_ms: int,
    ) -> list[int]:
        """Run those calls over the routes that are held. Returns those that deserve a new one."""
        by_node: dict[Node, dict[int, Route]] = defaultdict(dict)
        unreached = []
        for index in indexes:
            if route := self._routes.find(calls[index].shard):
                by_node[route.node][index] = route
            else:
                unreached.append(index)
        for node, routes in by_node.items():
            started = time.monotonic()
            answers = self._ask_node([(route, calls[i]) for i, route in routes.items()], wait_ms)
            seconds = time.monotonic() - started
            for index, answer in zip(routes, answers, strict=True):
                if isinstance(answer, RedisError):
                    hopeful = self._routes.recover(calls[index].shard, node, answer, seconds)
                    if hopeful and seconds < _STALE_SECONDS:
                        unreached.append(index)
                    answer = self.topology.explain(answer, leaves_doubt(answer))
                replies[index] = answer
        return sorted(unreached)

    def _ask_node(self, calls: Sequence[tuple[Route, ScriptCall]], wait_ms: int) -> list[Any]:
        first = calls[0][0]
        try:
            wanted = first.replicas_wanted() if wait_ms else 0
            answers = evaluate_together(
                [(r, call.script, self._with_inputs(*call[2:])) for r, call in calls]
            )
            if wanted:
                first.confirm(wanted, wait_ms)
        except RedisError as error:
            return [error] * len(calls)
        return answers

    def _open_routes(self, shards: set[int]) -> dict[int, StoreError]:
        """Returns why, for each that it could not open. No node gets a second try."""
        failures: dict[int, StoreError] = {}
        for shard in sorted(shards):
            if shard in failures or self._routes.find(shard):
                continue
            started = time.monotonic()
            try:
                self._routes.open(shard)
            except RedisError as error:
                node = self._routes.trying
                same = set(self.topology.shards_on(node)) - self._routes.held.keys()
                self._routes.recover(shard, node, error, time.monotonic() - started)
                failure = self.topology.explain(diagnose(error, self.topology, node), False)
                failures.update(dict.fromkeys({shard} | same, failure))
        return failures

    def _lost_route(self) -> StoreError:
        return StoreError(f"Redis at {self.topology.address} has moved a shard during a call.")


def raise_first(replies: list[Any]) -> list[Any]:
    """The replies of `run_many`, for a caller that needs them all."""
    for reply in replies:
        if isinstance(reply, StoreError):
            raise reply
    return replies
