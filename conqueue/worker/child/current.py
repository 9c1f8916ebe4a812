"""What a handler can learn, and say, about the task that it is running."""

import math
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from conqueue.lib import codec, values
from conqueue.lib.exceptions import ConqueueError, StoreError
from conqueue.lib.options import encode_meta
from conqueue.lib.outcomes import id_in
from conqueue.lib.policy import Policy
from conqueue.lib.records import TaskInfo
from conqueue.lib.running import running
from conqueue.store.contract import Claimed, Details
from conqueue.worker.logs.defaults import log
from conqueue.worker.workload import Workload

if TYPE_CHECKING:
    from conqueue.client.task import Task
    from conqueue.worker.child.host import Host  # producers need not import multiprocessing


def current_task() -> "CurrentTask":
    find = running.get(None)
    if find is None:
        raise ConqueueError("current_task() works only in a handler that a worker has called.")
    return find()


class CurrentTask(Struct, eq=False, dict=True, weakref=True):
    """`attempt` counts from 1. `type` is the function's or job's name, if the task has one."""

    queue: str
    attempt: int
    key: str | None
    meta: dict[str, Any]
    type: str | None
    _workload: Workload
    _host: "Host"
    _batch: Claimed
    _index: int
    _details: Details
    _policy: Policy

    @property
    def id(self) -> str:
        return id_in(self._batch.tickets[self._index])

    @cached_property
    def data(self) -> Any:
        """The payload. That of a call is decoded again here, since few tasks ask."""
        return codec.decode(self._batch.payloads[self._index])

    @property
    def is_last_attempt(self) -> bool:
        """Whether an ordinary failure would now end the task."""
        return self._details.failures >= self._policy.retries

    @property
    def stopping(self) -> bool:
        """Whether the worker has been told to stop."""
        return self._host.stopping

    def will_retry(self, error: BaseException) -> bool:
        """Whether the task is tried again if this attempt fails with that error."""
        return self._policy.delay_after(error, self._details.failures) is not None

    def set_progress(self, done: float, total: float | None = None) -> None:
        for name, number in (("done", done), ("total", 0 if total is None else total)):
            if not isinstance(number, int | float) or not math.isfinite(number):
                values.refuse(name, number, "a number")
        store_field(self, "progress", codec.dump([done, total]))

    def update_meta(self, **changes: Any) -> None:
        encoded = encode_meta({**self.meta, **changes})
        self.meta.update(changes)
        store_field(self, "meta", encoded.encode())

    def info(self) -> TaskInfo:
        """As `Task.info`. While Redis is away it waits, since an error would fail the task."""
        while True:
            with suppress(StoreError):
                return self._workload.client.handle(self.id).info()
            time.sleep(1)

    def dependencies(self) -> "list[Task[Any]]":
        """The tasks in `depends_on`, in order. All have ended, so `result()` does not wait."""
        return self._workload.client.handle(self.id).dependencies()

    def __repr__(self) -> str:
        return f"CurrentTask({self.id!r})"


def background_of(task: CurrentTask) -> tuple[Details, Policy]:
    """For our own adapters, which need more than applications are promised."""
    return task._details, task._policy


def store_field(task: CurrentTask, field: str, value: bytes) -> None:
    try:
        task._workload.store.save(task._batch.claim, task.id, field, value)
    except StoreError as error:
        # An outage must not fail the task, or it would run again.
        log.warning("The %s of task %s was not stored: %s", field, task.id, error)
