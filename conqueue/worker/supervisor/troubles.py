"""Logs what is wrong between a worker and its store: once, however many children meet it.

The heartbeat's threads note how the upkeep's calls went, and each monitor what its child has
written in its journal. The lifetime asks what has lasted, to end a burst and to explain a stop.
"""

import logging
import math
import threading
import time
from collections.abc import Hashable

from conqueue.lib.exceptions import StoreError
from conqueue.store.contract import Trouble

_REMINDER_SECONDS = 30


class Troubles:
    """Safe across threads. `log` must never block."""

    def __init__(self, log: logging.Logger, title: str) -> None:
        self._log = log
        self._title = title
        self._lock = threading.Lock()
        self._current: dict[Hashable, tuple[Trouble, float]] = {}  # by source, with since when
        self._logged_at: dict[str, float] = {}  # by subject
        self._unresolved: set[str] = set()  # the subjects whose end is worth a line

    def note(self, source: Hashable, trouble: Trouble | StoreError | None) -> None:
        """Say how a source's latest call went."""
        if trouble is None and source not in self._current:
            return
        trouble = Trouble.of(trouble) if isinstance(trouble, StoreError) else trouble
        with self._lock:
            _, since = self._current.pop(source, (None, time.monotonic()))
            if trouble:
                self._report(trouble)
            if trouble and trouble.kind != "advice":
                self._current[source] = trouble, since
            if self._unresolved and not self._current:
                self._unresolved.clear()
                self._log.info("%s answers again", self._title)

    def lasting(self, seconds: float) -> StoreError | None:
        """An outage or a refusal that has gone on for that long."""
        with self._lock:
            for trouble, since in self._current.values():
                if trouble.kind != "wait" and time.monotonic() > since + seconds:
                    return StoreError(trouble.message)
        return None

    def _report(self, trouble: Trouble) -> None:
        # An outage shows itself in many ways, and is still one.
        subject, now = "outage" if trouble.kind == "outage" else trouble.message, time.monotonic()
        is_new = subject not in self._unresolved
        is_due = now > self._logged_at.get(subject, -math.inf) + _REMINDER_SECONDS
        match trouble.kind:
            case "advice" if subject not in self._logged_at:
                self._log.warning("%s", trouble.message)
            case "outage" if is_new or is_due:
                self._log.warning("%s The worker waits, and keeps trying.", trouble.message)
            case "refusal" if is_new and is_due:
                self._log.error("%s The worker waits, and keeps trying.", trouble.message)
            case "wait" if is_new and is_due:
                self._log.warning("%s", trouble.message)
            case _:
                return
        self._logged_at[subject] = now
        if trouble.kind != "advice":
            self._unresolved.add(subject)
