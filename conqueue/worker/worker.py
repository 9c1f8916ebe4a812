"""The consumer's side."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Unpack

from conqueue.lib import values
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.importing import check_can_run_tasks, check_not_importing
from conqueue.lib.names import check_queue_name
from conqueue.lib.policy import POLICY_READERS, HandlerOptions, read_overrides
from conqueue.lib.registry import Definition, Registry, check_not_generator
from conqueue.worker.workload import Workload

# The app's `_workload`. It pickles with its app, so a fresh child can call it too.
Build = Callable[[dict[str, Definition], Sequence[str], frozenset[str] | None], Workload]


class Worker:
    """Runs the app's tasks, and those of the handlers that are registered here."""

    def __init__(self, registry: Registry, build: Build, queues: Iterable[str] | None) -> None:
        self._registry = registry
        self._build = build
        self._choose(() if queues is None else queues)
        self._handlers: dict[str, Definition] = {}
        self._registered: list[str] = []

    def register_task(
        self, queue: str, handler: Callable[[Any], object], **options: Unpack[HandlerOptions]
    ) -> None:
        """Call `handler(data)` for each task in the queue. Earlier queues have priority."""
        queue = check_queue_name(queue)
        values.check_names("option", options, POLICY_READERS)
        if not callable(handler):
            raise ConfigError(f"The handler for {queue!r} is {handler!r}; pass a function.")
        check_not_generator(handler)
        if queue in self._handlers:
            raise ConfigError(f"The queue {queue!r} has a handler already; a queue has only one.")
        definition = Definition(handler, queue, read_overrides(options))
        self._handlers[queue] = self._registry.handlers[queue] = definition
        self._registered += [*(one.queue for one in self._registry.functions.values()), queue]

    def listen_tasks(self, *, burst: bool = False) -> None:
        """Run tasks until TERM or INT; with `burst`, until nothing is ready."""
        check_can_run_tasks("A worker")
        from conqueue.worker.launch import launch  # producers need not pay for this import

        check_not_importing()
        workload = self._workload()
        if not workload.queues:
            raise ConfigError(
                "This worker has nothing to run; call register_task(), decorate a function with "
                "@app.task, or set TASK_MODULES or HTTP_ALLOWED_HOSTS."
            )
        rebuild = partial(self._build, self._handlers, workload.queues, workload.sharing)
        launch(workload, rebuild, burst=burst)

    def _choose(self, queues: Iterable[str], sharing: Iterable[str] = ()) -> None:
        """`queues` is in order of priority, but those that are in `sharing` take turns."""
        names = [queues] if isinstance(queues, str) else queues
        self._chosen = tuple(dict.fromkeys(map(check_queue_name, names)))
        self._sharing = frozenset(sharing)

    def _adopt_handlers(self) -> None:
        """Take over the handlers that were registered on the app's other workers."""
        for queue, definition in list(self._registry.handlers.items()):
            if queue not in self._handlers:
                self.register_task(queue, definition.function, **definition.overrides)

    def _workload(self) -> Workload:
        if self._chosen:
            return self._build(self._handlers, self._chosen, self._sharing)
        return self._build(self._handlers, self._registered, None)
