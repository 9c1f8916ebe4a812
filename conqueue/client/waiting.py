"""One wait for a result: everything but the sleeping."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

from conqueue.client.origin import Origin
from conqueue.lib import values
from conqueue.lib.exceptions import PayloadError, StoreError, TaskFailed, TaskNotFound
from conqueue.lib.records import ENDED, TaskInfo
from conqueue.lib.running import running, while_waiting
from conqueue.store.redis import queries

# Waiters are woken. This is only for a message that was lost.
_SAFETY_SECONDS = 2.0
_SUSPICIOUS_SECONDS = 3


class Wait:
    def __init__(self, task_id: str, origin: Origin, timeout: float | timedelta | None) -> None:
        if not origin.keeps_result:
            raise TaskNotFound(
                f"Task {task_id} stores no result, because its result_ttl or RESULT_TTL is 0."
            )
        self._id = task_id
        self._origin = origin
        self._watcher = origin.watchers.current()
        self._watching = False
        self._seconds = math.inf if timeout is None else values.seconds("timeout", timeout)
        self._deadline = time.monotonic() + self._seconds
        self._warn_at = time.monotonic() + _SUSPICIOUS_SECONDS
        self._info: TaskInfo

    def watching(self, wake: Callable[[], object]) -> AbstractContextManager[None]:
        self._watching = True
        return self._watcher.watching(self._id, wake)

    def look(self) -> bool:
        """Whether the task has ended. Raises TimeoutError if it has not and time is up."""
        if run_others := while_waiting.get(None):
            run_others(lambda: self._look_up().status in ENDED)
        try:
            self._info = self._look_up()
        except StoreError:
            # Once the task has been seen, the wait outlasts an outage.
            if not self._watching:
                raise
        if self._info.status in ENDED:
            return True
        if time.monotonic() >= self._deadline:
            raise TimeoutError(self._why_not_yet())
        self._warn_of_a_deadlock()
        return False

    def seconds_to_next_look(self) -> float:
        return max(0, min(_SAFETY_SECONDS, self._deadline - time.monotonic()))

    def value(self) -> Any:
        info = self._info
        if info.status != "succeeded":
            raise TaskFailed(info.id, info.status, info.errors[-1] if info.errors else None)
        if info.result_error:
            raise PayloadError(f"Task {info.id} succeeded, but {info.result_error}")
        known = self._origin.registry.find(info.type)
        signature = self._origin.signature or (known and known.signature)
        return signature.result_from_json(info.result) if signature else info.result

    def _warn_of_a_deadlock(self) -> None:
        find_waiter = running.get(None)
        is_unstarted = self._info.status in ("queued", "waiting")
        if find_waiter and is_unstarted and time.monotonic() >= self._warn_at:
            self._warn_at = math.inf
            logging.getLogger("conqueue").warning(
                "Task %s waits for the result of task %s, which has not started. A task keeps its "
                "place in the worker while it waits, so if enough do, none ever starts. Add the "
                "next step with depends_on, or give the queue %s a worker of its own.",
                find_waiter().id,
                self._id,
                self._info.queue,
            )

    def _look_up(self) -> TaskInfo:
        watcher = self._watcher.name if self._watching else None
        if not self._watcher.looking.acquire(timeout=1):
            return self._read(watcher)  # Redis is slow to answer another waiter
        try:
            return self._read(watcher)
        finally:
            self._watcher.looking.release()

    def _read(self, watcher: str | None) -> TaskInfo:
        info = queries.look_up(self._origin.pool, self._id, skip=("data",), watcher=watcher)
        if info is None:
            raise TaskNotFound(
                f"Task {self._id!r} has no result: it is unknown, or its result_ttl has passed."
            )
        return info

    def _why_not_yet(self) -> str:
        info = self._info
        state = f"it is running (attempt {info.attempts})"
        if info.status != "running":
            so_far = f"after attempt {info.attempts}" if info.attempts else "and has had no attempt"
            state = f"it is {info.status} {so_far}"
        last = f" Its last error: {info.errors[-1]}" if info.errors else ""
        return f"Task {info.id} has no result after {self._seconds:g} s: {state}.{last}"
