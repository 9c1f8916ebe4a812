"""What a worker runs, as its children need to know it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from conqueue.lib.codec import dump
from conqueue.lib.layout import holds_endings
from conqueue.lib.policy import Policy
from conqueue.lib.registry import Definition, Registry
from conqueue.lib.settings import Settings
from conqueue.lib.typed.signature import Signature
from conqueue.store.redis.connection.pool import Pool
from conqueue.store.redis.connection.topology import Topology
from conqueue.worker.priority import find_ranks
from conqueue.worker.roster import Roster, endings_roster, find_roster

if TYPE_CHECKING:
    from conqueue.client.client import Client


@dataclass(frozen=True)
class Workload:
    """`queues` is in order of priority. `handlers` is by queue, and `functions` by type."""

    topology: Topology
    queues: tuple[str, ...]
    handlers: Mapping[str, Definition]
    functions: dict[str, Definition]
    registry: Registry
    failure_hooks: Sequence[Callable[..., object]]
    client: "Client"
    # For what handlers store about themselves. It does not wait for Redis to come back.
    updates: Pool
    # The queues that have no order of their own. Those that are neighbours take turns.
    sharing: frozenset[str] = frozenset()
    _policies: dict[tuple[str, int], Policy] = field(default_factory=dict)
    _usual_ttls: dict[str, int] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.topology.settings

    @property
    def has_pool(self) -> bool:
        return self.settings.use_multi_processing and not self.topology.in_process

    @property
    def takes(self) -> Literal["all", "fresh"]:
        """Concurrent children leave suspects to examiners: see supervisor.py."""
        return "fresh" if self.has_pool and self.settings.concurrency > 1 else "all"

    @cached_property
    def roster(self) -> Roster | None:
        return find_roster(find_ranks(self.queues, self.sharing), self.settings.weights, self.takes)

    @cached_property
    def endings(self) -> Roster | None:
        """The hidden queues whose handler runs the task_ended hooks, if there are such hooks."""
        is_hooked = any(map(holds_endings, self.handlers))
        return endings_roster(self.queues, self.takes) if is_hooked else None

    @property
    def is_weighted(self) -> bool:
        return not self.settings.weights.keys().isdisjoint(self.queues)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What children claim by, in order of priority: queues, and then any rosters."""
        named = self.queues[: -len(self.roster.queues)] if self.roster else self.queues
        return *named, *(roster.name for roster in (self.roster, self.endings) if roster)

    def find_function(self, name: str, queue: str) -> Definition | None:
        if name not in self.functions and (known := self.registry.ask_sources(name)):
            self.functions[name] = known
        if name not in self.functions:
            found = (finder(name) for finder in self.registry.finders)
            if function := next(filter(None, found), None):
                self.functions[name] = Definition(function, queue, signature=Signature(function))
        return self.functions.get(name)

    def declaration(self) -> dict[str, object]:
        """What scripts need to know of this worker: see store/lua/pieces/declare.lua."""
        queues = self.settings.queues
        return {
            "queues": self.queues,
            "limits": {name: dump(q.limits).decode() for name, q in queues.items() if q.limits},
            "ttl_ms": self.settings.policy.result_ttl_ms,
            "queue_ttls": {name: queue.policy.result_ttl_ms for name, queue in queues.items()},
            "handler_ttls": {
                queue: self.policy(queue, handler).result_ttl_ms
                for queue, handler in self.handlers.items()
                if "result_ttl" in handler.overrides and not holds_endings(queue)
            },
            "function_ttls": dict.fromkeys(self.functions, False) | self.registry.result_ttls_ms(),
            "rosters": [roster for roster in (self.roster, self.endings) if roster],
            "hooked": bool(self.endings),
            "announce": bool(self.failure_hooks or self.registry.failure_watchers),
            "http": bool(self.settings.http.allowed_hosts),
        }

    def usual_result_ttl_ms(self, queue: str) -> int:
        """The lifetime that a batch's result lines share. Other results are stored one by one."""
        if queue not in self._usual_ttls:
            own = (one for one in self.functions.values() if one.queue == queue)
            usual = self.handlers.get(queue) or next(own, None)
            self._usual_ttls[queue] = self.policy(queue, usual).result_ttl_ms
        return self._usual_ttls[queue]

    def policy(self, queue: str, definition: Definition | None) -> Policy:
        key = (queue, id(definition))
        if key not in self._policies:
            overrides = definition.overrides if definition else {}
            self._policies[key] = self.settings.policy_of(queue).overridden(overrides)
        return self._policies[key]
