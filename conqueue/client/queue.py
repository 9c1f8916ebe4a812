"""A handle on one queue."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from conqueue.client.search import Search
from conqueue.client.task import Backend, Task
from conqueue.lib import values
from conqueue.lib.history import Activity
from conqueue.lib.names import check_queue_name
from conqueue.lib.records import FINISHED, LISTED, FailureGroup, QueueStats, Status, TaskInfo
from conqueue.store.previewing import STEP_TASKS

# Dependents go before their parents, whose end would fail them.
_PURGED: tuple[Status, ...] = ("waiting", "scheduled", "queued", "failed")


class Queue:
    """Holds only a name; each method asks the store."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = check_queue_name(name)
        self._backend = backend

    def stats(self) -> QueueStats:
        return self._backend.store.count([self.name])[0]

    def task_ids(self, status: Status = "queued") -> Iterator[str]:
        """Ids in queue order, read in pages as you iterate.

        Tasks that have succeeded, been cancelled or expired come newest first, while they are kept.
        """
        status = values.choice("status", status, *LISTED, *FINISHED)
        if status in FINISHED:
            return self._finished_ids(status, STEP_TASKS)
        return self._backend.store.task_ids(self.name, status)

    def tasks(self, status: Status = "queued") -> Iterator[Task[Any]]:
        return (Task(task_id, self._backend) for task_id in self.task_ids(status))

    def search(
        self,
        text: str,
        *,
        status: Status | None = None,
        type: str | None = None,
        after: str | None = None,
    ) -> Search:
        """The tasks with that text in their payload, key, meta or last error, in any letter case.

        `type` is the name of a function or job. It reads in bounded steps, as you iterate.
        """
        return Search(self._backend, [self.name], text, status, type, after)

    def retry_failed(
        self, *, error: str | None = None, group: str | None = None, until: datetime | None = None
    ) -> int:
        """Retry the failed tasks, or those with `error` in "Type: message". Returns how many.

        `group` is the id of one of `failures()`. With `until`, what has failed since is left.
        """
        _check_filters(error=error, group=group)
        return self._backend.store.retry_failed(self.name, error, group, _ms_of(until))

    def page(
        self,
        status: Status = "queued",
        *,
        offset: int = 0,
        count: int = 50,
        group: str | None = None,
    ) -> list[TaskInfo]:
        """Tasks to show in a list. Each one's `data` is only the start of its JSON, as text."""
        listed = values.choice("status", status, *LISTED, *FINISHED)
        offset, count = values.whole("offset", offset), values.whole("count", count, 1, 250)
        if listed in FINISHED:
            ids = self._finished_ids(listed, min(offset + count, STEP_TASKS))
            return self._backend.store.previews([*islice(ids, offset, offset + count)])
        return self._backend.store.page(self.name, listed, group, offset, count)

    def failures(self, limit: int = 100) -> list[FailureGroup]:
        """The failed tasks grouped by error, the group that grew last first."""
        limit = values.whole("limit", limit, 1, 1000)
        return self._backend.store.errors(self.name, limit, retried=False)

    def retried_errors(self) -> list[FailureGroup]:
        """Up to 50 errors of the last hour after which a task was retried. `count` is attempts."""
        return self._backend.store.errors(self.name, 50, retried=True)

    def activity(self) -> Activity:
        """The current rate, the last hour and day, and totals with histograms."""
        return self._backend.store.activity(self.name)

    def delete_failed(self, *, group: str | None = None, until: datetime | None = None) -> int:
        """Delete the failed tasks, or those of one of `failures()`. Returns how many."""
        _check_filters(group=group)
        return self._backend.store.purge(self.name, ["failed"], group, _ms_of(until), hooked=False)

    def purge(self, status: Status | None = None, *, until: datetime | None = None) -> int:
        """Delete the tasks in one status, or all that are not running. Returns how many.

        With `until`, it leaves any that was added, fell due, started or failed after that moment.
        """
        chosen = _PURGED if status is None else [values.choice("status", status, *_PURGED)]
        hooked = self._backend.has_ended_hook
        return self._backend.store.purge(self.name, chosen, None, _ms_of(until), hooked=hooked)

    def pause(self) -> None:
        """No worker claims from this queue until `resume`. Running tasks finish, and adds work."""
        self._backend.store.set_paused(self.name, True)

    def resume(self) -> None:
        self._backend.store.set_paused(self.name, False)

    def __len__(self) -> int:
        """The number of queued tasks."""
        return self.stats().queued

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"

    def _finished_ids(self, status: Status, at_once: int) -> Iterator[str]:
        cursor = None
        while True:
            glances, cursor = self._backend.store.scan_ended(self.name, status, cursor, at_once)
            yield from (glance.id for glance in glances)
            if cursor is None:
                return


def _ms_of(until: datetime | None) -> int | None:
    if until is not None and not (isinstance(until, datetime) and until.utcoffset() is not None):
        values.refuse("until", until, "a datetime with a time zone")
    return None if until is None else round(until.timestamp() * 1000)


def _check_filters(**filters: object) -> None:
    """A store might take False for no filter, and act on everything."""
    for name, text in filters.items():
        if text is not None and not isinstance(text, str):
            values.refuse(name, text, "a string")
