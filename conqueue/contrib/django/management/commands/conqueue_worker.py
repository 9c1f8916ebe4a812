from argparse import ArgumentParser
from typing import Any

from django.core.cache import caches
from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.tasks import task_backends

from conqueue import ConqueueError, StoreError
from conqueue.contrib.django import Backend


class Command(BaseCommand):
    help = "Run tasks from these queues, in order of priority; by default, the backend's QUEUES."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("queues", nargs="*", metavar="QUEUE")
        parser.add_argument("--burst", action="store_true", help="Stop when nothing is ready.")
        parser.add_argument("--backend", default="default", help="Its name in TASKS.")

    def handle(self, *, queues: list[str], burst: bool, backend: str, **options: Any) -> None:
        chosen = task_backends[backend] if backend in task_backends.settings else None
        if not isinstance(chosen, Backend):
            raise CommandError(
                f"Set TASKS[{backend!r}]['BACKEND'] to 'conqueue.contrib.django.Backend'."
            )
        if unknown := [queue for queue in queues if chosen.queues and queue not in chosen.queues]:
            raise CommandError(
                f"{unknown[0]!r} is not in the backend's QUEUES: {', '.join(chosen.queue_order)}."
            )
        try:
            worker = chosen.app.worker(queues or chosen.queue_order)
            worker.adopt_handlers()
            worker.plan()  # imports TASK_MODULES, which may open connections
            _close_connections()
            worker.listen_tasks(burst=burst)
        except ConqueueError as error:
            status = 3 if isinstance(error, StoreError) else 1  # as `conqueue worker` has them
            raise CommandError(str(error), returncode=status) from None


def _close_connections() -> None:
    """Children that shared one would read each other's replies."""
    caches.close_all()
    for connection in connections.all(initialized_only=True):
        connection.close()
        if close_pool := getattr(connection, "close_pool", None):
            close_pool()
