"""The consumer's side."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from conqueue.lib import values
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.importing import check_can_run_tasks, check_not_importing
from conqueue.lib.names import check_queue_name
from conqueue.lib.policy import POLICY_READERS, HandlerOptions, read_overrides
from conqueue.lib.registry import Definition, check_not_generator
from conqueue.worker.workload import Workload

if TYPE_CHECKING:
    from conqueue.conqueue import Conqueue


class Worker:
    """Runs the app's tasks, and those of the handlers that are registered here."""

    def __init__(self, app: "Conqueue", queues: Iterable[str] | None) -> None:
        self._app = app
        self._chosen = None if queues is None else _read_queues(queues)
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
        self._handlers[queue] = self._app.registry.handlers[queue] = definition
        self._registered += [*(one.queue for one in self._app.registry.functions.values()), queue]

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
        again = partial(_rebuild, self._app, workload.queues, workload.sharing, self._handlers)
        launch(workload, again, burst=burst)

    def _adopt_handlers(self) -> None:
        """Take over the handlers that were registered on the app's other workers."""
        for queue, definition in list(self._app.registry.handlers.items()):
            if queue not in self._handlers:
                self.register_task(queue, definition.function, **definition.overrides)

    def _workload(self) -> Workload:
        """What this worker would run. It imports TASK_MODULES."""
        from conqueue.worker.catalog import find_definitions
        from conqueue.worker.child import endings

        registry, store = self._app.registry, self._app._backend.store
        found = registry.found = find_definitions(store.settings.task_modules)
        built_in, built_in_hooks = self._app._built_in_tasks()
        functions = {**found, **built_in, **registry.functions}
        every = (*registry.functions.values(), *found.values(), *built_in.values())
        by_name = (one.queue for one in every)
        queues = self._chosen or tuple(dict.fromkeys([*self._registered, *by_name]))
        hidden = endings.handlers(registry, queues, store)
        return Workload(
            store=store,
            queues=queues,
            handlers=self._handlers | hidden,
            functions=functions,
            registry=registry,
            failure_hooks=[*built_in_hooks, *registry.hooks["task_failed"]],
            client=self._app.client(),
            sharing=frozenset(() if self._chosen else queues).difference(self._handlers),
        )


def _read_queues(queues: Iterable[str]) -> tuple[str, ...]:
    names = [queues] if isinstance(queues, str) else queues
    return tuple(dict.fromkeys(map(check_queue_name, names)))


def _rebuild(
    app: "Conqueue",
    queues: tuple[str, ...],
    sharing: frozenset[str],
    handlers: dict[str, Definition],
) -> Workload:
    worker = app.worker(queues=queues)
    worker._handlers = handlers
    return replace(worker._workload(), sharing=sharing)
