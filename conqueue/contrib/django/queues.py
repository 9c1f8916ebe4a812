"""Works out which queues a worker serves when its command line names none."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, cast

from django.tasks import DEFAULT_TASK_QUEUE_NAME

from conqueue import Conqueue, StoreError, Task, TaskNotFound
from conqueue.contrib.django.app import DjangoApp
from conqueue.contrib.django.finding import find_task, imported_tasks
from conqueue.lib.records import LISTED
from conqueue.worker.workload import Workload

log = logging.getLogger("conqueue")


def queues_in_use(app: DjangoApp, workload: Workload, *, any_is_valid: bool) -> list[str]:
    """Those that the code names and, if QUEUES is empty, those that `using` has made."""
    found = [DEFAULT_TASK_QUEUE_NAME] if any_is_valid else []
    found += [*workload.queues, *_scheduled(app)]
    if any_is_valid:
        tasks = imported_tasks(app.settings.task_modules)
        found += sorted(task.queue_name for task in tasks if task.backend == app.alias)
        found += list(_holding_our_tasks(app, found))
    return list(dict.fromkeys(found))


def warn_if_unserved(app: Conqueue, queue: str) -> None:
    """With any queue valid, a task may go to one that the workers never heard of. Looks once."""
    seen = cast(set[str], app.extensions.setdefault(__name__, {DEFAULT_TASK_QUEUE_NAME}))
    if queue in seen:
        return
    seen.add(queue)
    try:
        workers = app.client().workers()
    except StoreError as error:  # the task is stored, so its add must not raise
        log.warning("Cannot tell whether a worker serves the queue %s: %s", queue, error)
        return
    if workers and not any(queue in worker.queues for worker in workers):
        log.warning(
            "No running worker serves the queue %s. Restart conqueue_worker, and list the queue "
            "in the backend's QUEUES or on the command line.",
            queue,
        )


def _scheduled(app: Conqueue) -> Iterator[str]:
    """The others may be for a worker in another program."""
    for declared in app.settings.schedules.values():
        if find_task(declared.given.get("type", ""), app.settings.task_modules):
            yield app.registry.complete(declared, app.settings.max_payload_bytes).task["queue"]


def _holding_our_tasks(app: Conqueue, known: Sequence[str]) -> Iterator[str]:
    """Another program may share the prefix, so a queue's first tasks must be this project's."""
    client = app.client()
    try:
        for stats in client.stats():
            if stats.name in known:
                continue
            queue = client.queue(stats.name)
            firsts = (task for status in LISTED for task in islice(queue.tasks(status), 1))
            if any(find_task(_type_of(task), app.settings.task_modules) for task in firsts):
                yield stats.name
    except StoreError as error:
        log.warning("Serving only the queues that the code names: %s", error)


def _type_of(task: Task[Any]) -> str:
    try:
        return task.info().type or ""
    except TaskNotFound:  # it has ended since it was listed
        return ""
