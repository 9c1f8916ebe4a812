"""Decides when, and in which of a worker's queues, a shard's upkeep applies FAILED_TTL."""

from conqueue.lib.values import milliseconds
from conqueue.worker.workload import Workload

_QUEUES_AT_ONCE = 250
_LONGEST_PAUSE_SECONDS = 60


class OldFailures:
    """Goes round the queues a few at a time, and then pauses for a tenth of FAILED_TTL."""

    def __init__(self, workload: Workload) -> None:
        self._queues = workload.queues
        self._ttl = workload.settings.failed_ttl
        self._next = 0
        self._due_at = 0.0
        self.is_in_first_round = self._ttl is not None  # which a burst finishes before it ends

    def inputs(self, now: float) -> dict[str, object] | None:
        """For upkeep.lua."""
        if self._ttl is None or now < self._due_at:
            return None
        queues = self._queues[self._next : self._next + _QUEUES_AT_ONCE]
        return {"queues": queues, "ttl_ms": milliseconds(self._ttl)}

    def note_done(self, now: float) -> None:
        """The queues of the last `inputs` have no more to delete."""
        self._next += _QUEUES_AT_ONCE
        if self._next >= len(self._queues):
            self._next, self.is_in_first_round = 0, False
            self._due_at = now + min((self._ttl or 0) / 10, _LONGEST_PAUSE_SECONDS)
