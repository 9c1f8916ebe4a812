"""A handle on one queue."""

from collections.abc import Iterator
from typing import Any, cast

from conqueue.client.origin import Origin
from conqueue.client.task import Task
from conqueue.lib import values
from conqueue.lib.names import check_queue_name
from conqueue.lib.records import LISTED, QueueStats, Status
from conqueue.store import control, queries

# Dependents go before their parents, whose end would fail them.
_PURGED: tuple[Status, ...] = ("waiting", "scheduled", "queued", "failed")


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

    def retry_failed(self, *, error: str | None = None) -> int:
        """Retry the failed tasks, or those with `error` in "Type: message". Returns how many."""
        if error is not None and not isinstance(error, str):
            values.refuse("error", error, "text to look for, such as 'ValueError'")
        return control.retry_failed(self._pool, self.name, error=error)

    def purge(self, status: Status | None = None) -> int:
        """Delete the tasks in one status, or all that are not running. Returns how many."""
        chosen = (
            _PURGED if status is None else [cast(Status, values.choice("status", status, *_PURGED))]
        )
        return control.sweep(self._pool, self.name, "purge", chosen)

    def pause(self) -> None:
        """No worker claims from this queue until `resume`. Running tasks finish, and adds work."""
        control.set_paused(self._pool, self.name, True)

    def resume(self) -> None:
        control.set_paused(self._pool, self.name, False)

    def __len__(self) -> int:
        """The number of queued tasks."""
        return self.stats().queued

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"
