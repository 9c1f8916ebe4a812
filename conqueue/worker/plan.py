"""What a worker runs, as its children need to know it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from conqueue.lib.codec import dump
from conqueue.lib.policy import Policy
from conqueue.lib.registry import Definition, Registry
from conqueue.lib.settings import Settings
from conqueue.lib.signature import Signature
from conqueue.store.pool import Pool
from conqueue.store.topology import Topology

if TYPE_CHECKING:
    from conqueue.client.client import Client


@dataclass(frozen=True)
class Plan:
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
    _policies: dict[tuple[str, int], Policy] = field(default_factory=dict)
    _usual_ttls: dict[str, int] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.topology.settings

    def find_function(self, name: str, queue: str) -> Definition | None:
        if name not in self.functions:
            found = (finder(name) for finder in self.registry.finders)
            if function := next(filter(None, found), None):
                self.functions[name] = Definition(function, queue, signature=Signature(function))
        return self.functions.get(name)

    def recorded_limits(self) -> dict[str, str]:
        """What scripts need to know of each queue, as JSON: see store/lua/pieces/rules.lua."""
        limits = {name: queue.limits for name, queue in self.settings.queues.items()}
        return {
            name: dump(
                {**limits.get(name, {}), "result_ttl_ms": self.usual_result_ttl_ms(name)}
            ).decode()
            for name in (*self.queues, *limits)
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
