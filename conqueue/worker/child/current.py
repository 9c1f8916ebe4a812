"""What a handler can learn, and say, about the task that it is running."""

import math
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from conqueue.lib import codec, values
from conqueue.lib.exceptions import ConqueueError, StoreError
from conqueue.lib.options import encode_meta
from conqueue.lib.policy import Policy
from conqueue.lib.records import TaskInfo
from conqueue.lib.running import running
from conqueue.store.contract import Batch, Details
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


class CurrentTask:
    """`attempt` counts from 1. `type` is the function's or job's name, if the task has one."""

    def __init__(
        self,
        workload: Workload,
        host: "Host",
        batch: Batch,
        task_id: str,
        details: Details,
        policy: Policy,
    ) -> None:
        self.id = task_id
        self.queue = batch.queue
        self.attempt = details.attempt
        self.key = details.key
        self.meta: dict[str, Any] = codec.decode(details.meta) if details.meta else {}
        self.type: str | None = None
        self.data: Any = None
        self._workload = workload
        self._host = host
        self._batch = batch
        self._policy = policy
        self._failures = details.failures
        self._follows_first_crash = details.crashes == 1 and bool(details.company)

    @property
    def is_last_attempt(self) -> bool:
        """Whether an ordinary failure would now end the task."""
        return self._failures >= self._policy.retries

    @property
    def stopping(self) -> bool:
        """Whether the worker has been told to stop."""
        return self._host.stopping

    def will_retry(self, error: BaseException) -> bool:
        """Whether the task is tried again if this attempt fails with that error."""
        return self._policy.delay_after(error, self._failures) is not None

    def set_progress(self, done: float, total: float | None = None) -> None:
        for name, number in (("done", done), ("total", 0 if total is None else total)):
            if not isinstance(number, int | float) or not math.isfinite(number):
                values.refuse(name, number, "a number")
        self._store("progress", codec.dump([done, total]))

    def update_meta(self, **changes: Any) -> None:
        encoded = encode_meta({**self.meta, **changes})
        self.meta.update(changes)
        self._store("meta", encoded.encode())

    def info(self) -> TaskInfo:
        """As `Task.info`. While Redis is away it waits, since an error would fail the task."""
        while True:
            with suppress(StoreError):
                return self._workload.client.handle(self.id).info()
            time.sleep(1)

    def dependencies(self) -> "list[Task[Any]]":
        """The tasks in `depends_on`, in order. All have ended, so `result()` does not wait."""
        return self._workload.client.handle(self.id).dependencies()

    def _store(self, field: str, value: bytes) -> None:
        store_field(self._workload, self._batch, self.id, field, value)

    def __repr__(self) -> str:
        return f"CurrentTask({self.id!r})"


def store_field(workload: Workload, batch: Batch, task_id: str, field: str, value: bytes) -> None:
    try:
        workload.store.save(batch.claim, task_id, field, value)
    except StoreError as error:
        # An outage must not fail the task, or it would run again.
        log.warning("The %s of task %s was not stored: %s", field, task_id, error)
