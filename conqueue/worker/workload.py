"""What a worker runs: its queues, handlers, functions and policies. Both processes read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from conqueue.lib.names import holds_endings
from conqueue.lib.policy import Policy
from conqueue.lib.registry import Definition, Registry
from conqueue.lib.settings import Settings
from conqueue.lib.typed.signature import Signature
from conqueue.store.contract import Store, WorkerSpec

if TYPE_CHECKING:
    from conqueue.client.client import Client


@dataclass(frozen=True)
class Workload:
    """`queues` is in order of priority. `handlers` is by queue, and `functions` by type."""

    store: Store
    queues: tuple[str, ...]
    handlers: Mapping[str, Definition]
    functions: dict[str, Definition]
    registry: Registry
    failure_hooks: Sequence[Callable[..., object]]
    client: "Client"
    # The queues that have no order of their own. Those that are neighbours take turns.
    sharing: frozenset[str] = frozenset()
    _policies: dict[tuple[str, int], Policy] = field(default_factory=dict)
    _usual_ttls: dict[str, int] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.store.settings

    @property
    def has_pool(self) -> bool:
        return self.settings.use_multi_processing and not self.store.in_process

    @property
    def has_examiners(self) -> bool:
        """Concurrent children leave suspects to those: see supervisor/loop.py."""
        return self.has_pool and self.settings.concurrency > 1

    def find_function(self, name: str, queue: str) -> Definition | None:
        if name not in self.functions and (known := self.registry.ask_sources(name)):
            self.functions[name] = known
        if name not in self.functions:
            found = (finder(name) for finder in self.registry.finders)
            if function := next(filter(None, found), None):
                self.functions[name] = Definition(function, queue, signature=Signature(function))
        return self.functions.get(name)

    def spec(self) -> WorkerSpec:
        settings, registry = self.settings, self.registry
        declared = {**settings.schedules, **registry.schedules}.values()
        return WorkerSpec(
            queues=self.queues,
            lease_seconds=settings.lease_seconds,
            sharing=self.sharing,
            limits={name: one.limits for name, one in settings.queues.items() if one.limits},
            handler_ttls_ms={
                queue: self.policy(queue, handler).result_ttl_ms
                for queue, handler in self.handlers.items()
                if "result_ttl" in handler.overrides and not holds_endings(queue)
            },
            function_ttls_ms=dict.fromkeys(self.functions) | registry.result_ttls_ms(),
            failed_ttl=settings.failed_ttl,
            schedules=[registry.complete(one, settings.max_payload_bytes) for one in declared],
            has_examiners=self.has_examiners,
            has_ended_hook=bool(registry.hooks["task_ended"]),
            has_failure_hook=bool(self.failure_hooks or registry.failure_watchers),
        )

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
