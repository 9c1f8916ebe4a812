"""The consumer's side."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, Unpack

from conqueue.lib import values
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.names import check_queue_name
from conqueue.lib.policy import POLICY_READERS, PolicyOptions, read_overrides
from conqueue.store.topology import Topology
from conqueue.worker.plan import Handler, Plan


class App(Protocol):
    def worker(self) -> "Worker": ...


class Worker:
    def __init__(self, app: App, topology: Topology) -> None:
        self._app = app
        self._topology = topology
        self._handlers: dict[str, Handler] = {}

    def register_task(
        self, queue: str, handler: Callable[[Any], object], **options: Unpack[PolicyOptions]
    ) -> None:
        """Call `handler(data)` for each task in the queue. Earlier queues have priority."""
        queue = check_queue_name(queue)
        values.check_names("option", options, POLICY_READERS)
        if not callable(handler):
            raise ConfigError(f"The handler for {queue!r} is {handler!r}; pass a function.")
        if queue in self._handlers:
            raise ConfigError(f"The queue {queue!r} has a handler already; a queue has only one.")
        policy = self._topology.settings.policy.overridden(read_overrides(options))
        self._handlers[queue] = Handler(handler, policy)

    def listen_tasks(self, *, burst: bool = False) -> None:
        """Run tasks until TERM or INT; with `burst`, until nothing is ready."""
        from conqueue.worker.launch import launch  # producers need not pay for this import

        launch(self._plan(), partial(_plan_again, self._app, self._handlers), burst=burst)

    def _plan(self) -> Plan:
        if not self._handlers:
            raise ConfigError("This worker has no handler; call register_task() first.")
        return Plan(self._topology, tuple(self._handlers), dict(self._handlers))


def _plan_again(app: App, handlers: dict[str, Handler]) -> Plan:
    worker = app.worker()
    worker._handlers = handlers
    return worker._plan()
