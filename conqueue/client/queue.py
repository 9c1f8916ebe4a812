"""A handle on one queue."""

from collections.abc import Iterator
from typing import Any, cast

from conqueue.client.origin import Origin
from conqueue.client.task import Task
from conqueue.lib import values
from conqueue.lib.names import check_queue_name
from conqueue.lib.records import LISTED, QueueStats, Status
from conqueue.store import queries


class Queue:
    """Holds only a name; each method asks Redis."""

    def __init__(self, name: str, origin: Origin) -> None:
        self.name = check_queue_name(name)
        self._origin = origin
        self._pool = origin.pool

    def stats(self) -> QueueStats:
        return queries.count(self._pool, [self.name])[0]

    def task_ids(self, status: Status = "queued") -> Iterator[str]:
        """Ids in queue order, read in pages as you iterate."""
        listed = cast(Status, values.choice("status", status, *LISTED))
        return queries.task_ids(self._pool, self.name, listed)

    def tasks(self, status: Status = "queued") -> Iterator[Task[Any]]:
        return (Task(task_id, self._origin) for task_id in self.task_ids(status))

    def __len__(self) -> int:
        """The number of queued tasks."""
        return self.stats().queued

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"
