"""Follows a task's stream, for the sync and the async handle alike."""

import math
import time
from datetime import timedelta

from conqueue.lib import values
from conqueue.lib.exceptions import StoreError, TaskNotFound
from conqueue.lib.records import Event
from conqueue.store.contract import Store

SAFETY_SECONDS = 2.0  # waiters are woken; this is only for a message that was lost


def poll_seconds(since: float) -> float:
    """For a waiter that nothing wakes. It is late by a tenth of its wait so far, within bounds."""
    return min(max(0.002, (time.monotonic() - since) / 10), 0.25)


class Reader:
    """Everything but the sleeping. Call `read` within `store.watch`, until `is_over`."""

    def __init__(
        self, store: Store, task_id: str, after: int, timeout: float | timedelta | None
    ) -> None:
        self.is_over = False
        self._store = store
        self._id = task_id
        self._after = values.whole("after", after)
        self._seconds = math.inf if timeout is None else values.seconds("timeout", timeout)
        self._deadline: float | None = None  # set while it has read all that there is
        self._has_seen_task = False
        self._heard_at = time.monotonic()
        self._outage: StoreError | None = None

    def read(self) -> list[Event]:
        """If there has been no event for too long, raises TimeoutError or the store's error."""
        events = self._read_some()
        if events or self.is_over:
            self._after, self._deadline = events[-1].offset if events else self._after, None
            self._heard_at = time.monotonic()
            return events
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline:
            raise self._outage or TimeoutError(
                f"Task {self._id} has emitted nothing after offset {self._after} for "
                f"{self._seconds:g} s, and has not ended."
            )
        return []

    def seconds_to_next_look(self) -> float:
        seconds = SAFETY_SECONDS if self._store.wakes_watchers else poll_seconds(self._heard_at)
        return max(0, min(seconds, (self._deadline or 0) - time.monotonic()))

    def _read_some(self) -> list[Event]:
        try:
            found = self._store.read_stream(self._id, self._after)
        except StoreError as error:
            if not self._has_seen_task:  # from then on, it outlasts an outage
                raise
            self._outage = error
            return []
        if found is None:
            raise TaskNotFound(
                f"Task {self._id!r} has no stream: it is unknown, or its result_ttl has passed."
            )
        self._has_seen_task, self._outage, self.is_over = True, None, found[1]
        return found[0]
