"""The Conqueue behind a backend."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from conqueue import ConfigError, Conqueue, Worker
from conqueue.contrib.django import coroutines
from conqueue.contrib.django.connections import as_in_a_request
from conqueue.contrib.django.finding import import_tasks_modules
from conqueue.contrib.django.outbox import DjangoOutbox
from conqueue.contrib.django.running import Runner
from conqueue.lib import loops
from conqueue.worker.workload import Workload


class DjangoWorker(Worker):
    """conqueue_worker chooses its queues late, since they depend on what the code names."""

    def survey(self) -> Workload:
        """Take over every handler, and return what that would have it run."""
        self._adopt_handlers()
        return self._workload()

    def choose(self, queues: Iterable[str], *, sharing: Iterable[str] = ()) -> None:
        self._choose(queues, sharing)


class DjangoApp(Conqueue):
    def __init__(self, alias: str, options: Mapping[str, Any], sender: type) -> None:
        # Django's users expect no retries unless they ask for them.
        settings: dict[str, Any] = {"RETRY_BEHAVIOUR": (False, 0), **options}
        database = settings.pop("OUTBOX", None)
        try:
            super().__init__(**settings)
            if database is not None and settings.get("OUTBOX_URL"):
                raise ConfigError("Give either OUTBOX or OUTBOX_URL; a worker relays one outbox.")
            if database is not None:
                self._backend.outbox = DjangoOutbox(database)
        except ConfigError as error:
            raise ConfigError(f"In TASKS[{alias!r}]['OPTIONS']: {error}") from None
        self.alias = alias
        runner = Runner(self, sender, alias)
        self.registry.sources.append(runner.define)
        self.on("task_failed")(runner.report_failure)
        self.on("child_start")(self._share_the_tests_thread)
        self.around_task(self._tidy_connections)
        self.registry.around_hooks.append(self._connections)
        self.extensions["to_thread"] = coroutines.to_thread

    @property
    def _is_in_memory(self) -> bool:
        """Then tasks run on a test's own connection, which is not ours to close."""
        return self._backend.store.in_process

    def worker(self, queues: Iterable[str] | None = None) -> DjangoWorker:
        """It first imports each installed app's `tasks`, for the schedules and hooks there."""
        import_tasks_modules()
        return DjangoWorker(self.registry, self._workload, queues)

    def _tidy_connections(self) -> Iterator[None]:
        with self._connections():
            yield

    def _connections(self) -> AbstractContextManager[None]:
        return nullcontext() if self._is_in_memory else as_in_a_request()

    def _share_the_tests_thread(self) -> None:
        if self._is_in_memory and (loop := loops.home.get()):
            loops.home.set(coroutines.QueriesComeBack(loop))

    def __reduce__(self) -> NoReturn:
        """So a fresh child runs manage.py again, which sets Django up before it imports tasks."""
        raise pickle.PicklingError(f"Use task_backends[{self.alias!r}].app in each process.")
