"""A running attempt, and what a pool does with one.

The concurrent runner makes each Run and calls each Pool, on the child's main thread.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import Protocol

from conqueue.lib.outcomes import Report
from conqueue.worker.child import calling
from conqueue.worker.child.attempt import Attempt
from conqueue.worker.journal import KILL_AFTER_NS, LONG_TASK_NS

BEAT_SECONDS = 0.05
_STALL_SECONDS = 0.25


class Run:
    """Times are in seconds of the monotonic clock."""

    pool: "Pool"
    done = False
    stoppable = True
    mentions = 0
    hung = False
    in_hooks = False  # its handler has ended, and its task_failed hooks have not
    began_ns = ran_ns = 0  # only for a call of a function or job, once its pool has come to it

    def __init__(self, attempt: Attempt, heading: Report, context: Context, now: float) -> None:
        self.attempt = attempt
        self.context = context
        self.heading = heading
        self.started_at = self._stopped_at = now
        self._credit = timeout = attempt.policy.timeout or 0
        self.deadline = now + (timeout or math.inf)

    @property
    def stop_reason(self) -> BaseException | None:
        return self.attempt.stop_reason

    def next_look(self) -> float:
        if self.deadline < math.inf:
            return self.deadline
        return self.started_at + LONG_TASK_NS / 1e9 * (self.mentions + 1)

    def note_stop(self, reason: BaseException) -> None:
        self.attempt.note_stop(reason)
        self._stopped_at = time.monotonic()

    def is_stuck(self, now: float) -> bool:
        is_late = now > self._stopped_at + KILL_AFTER_NS / 1e9
        return bool(self.stop_reason) and (not self.stoppable or is_late)

    def excuse(self, seconds: float) -> None:
        """Give back time that another task took. It is bounded, since it may have been this one."""
        if self._credit > 0:
            self._credit -= seconds
            self.deadline += seconds

    def run_blocking(self) -> tuple[object, BaseException | None]:
        """Run a handler that blocks. Returns its value or its exception."""
        if self.attempt.recipe.name:
            self.began_ns = time.monotonic_ns()
        try:
            return calling.run(self.attempt), None
        except BaseException as error:
            return None, error


Finish = Callable[[Run, object, BaseException | None], None]


class Pool(Protocol):
    """Calls each run and then `finish`, both in the run's context, and then rings the bell."""

    def start(self, runs: list[Run]) -> None: ...

    def stop(self, run: Run) -> bool:
        """Raise its `stop_reason` in it. False if this pool cannot."""

    def blocker(self) -> Run | None:
        """The run that keeps all the others in this pool from running, if there is one."""

    def close(self) -> None: ...


class Pulse:
    """Tells whether an event loop turns, and makes up for the time in which it did not."""

    def __init__(self) -> None:
        self._last_beat = time.monotonic()

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._last_beat > _STALL_SECONDS

    def beat(self, runs: Iterable[Run]) -> None:
        now = time.monotonic()
        if now - self._last_beat > _STALL_SECONDS:
            for run in runs:
                run.excuse(now - self._last_beat)
        self._last_beat = now
