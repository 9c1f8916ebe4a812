"""What a supervisor has still to do in one shard: tell of its children, and apply FAILED_TTL."""

import threading
from collections.abc import Callable, Sequence

from msgspec import Struct

from conqueue.lib.outcomes import Report
from conqueue.lib.values import milliseconds
from conqueue.store.contract import WorkerSpec
from conqueue.store.redis import reports
from conqueue.store.redis.connection.link import ScriptCall

_MAX_RELEASES = 100
_QUEUES_AT_ONCE = 250
_LONGEST_PAUSE_SECONDS = 60


class Release(Struct, frozen=True, omit_defaults=True):
    """The end of a lease. `error` is set if its child crashed, with `running` tasks."""

    lease: str
    error: str | None = None
    running: int = 0


class Errands:
    """The supervisor's main loop adds them, and a beat sends them in one call."""

    def __init__(self, shard: int) -> None:
        self._shard = shard
        self._lock = threading.Lock()
        self._reports: dict[str, list[Report]] = {}  # by lease
        self._releases: list[Release] = []

    def __bool__(self) -> bool:
        return bool(self._reports or self._releases)

    @property
    def has_reports(self) -> bool:
        return bool(self._reports)

    def settle(self, lease: str, own: Sequence[Report]) -> None:
        """These replace the lease's earlier reports, which bounds how many can wait.

        A child delivers a batch's outcomes before it claims again in that shard.
        """
        with self._lock:
            self._reports[lease] = list(own)

    def release(self, release: Release) -> None:
        with self._lock:
            self._releases.append(release)

    def ending_leases(self) -> list[str]:
        with self._lock:
            return [release.lease for release in self._releases]

    def next_call(self) -> tuple[ScriptCall, Callable[[int], None]]:
        """A call, and what to do with its reply. No lease ends before its reports have arrived."""
        with self._lock:
            taken = dict(self._reports)
            now, later = reports.portion([report for own in taken.values() for report in own])
            unreported = {_lease_of(report) for report in later}
            releases = [r for r in self._releases[:_MAX_RELEASES] if r.lease not in unreported]

        def done(released: int) -> None:
            with self._lock:
                for lease, own in taken.items():
                    if self._reports[lease] is own and lease in unreported:
                        self._reports[lease] = [one for one in later if _lease_of(one) == lease]
                    elif self._reports[lease] is own:
                        del self._reports[lease]
                for release in releases[:released]:
                    self._releases.remove(release)

        return reports.settling(self._shard, now, releases=releases), done


def _lease_of(report: Report) -> str:
    return report.claim.split("/")[1]


class OldFailures:
    """Goes round a worker's queues a few at a time, and then pauses for a tenth of FAILED_TTL."""

    def __init__(self, worker: WorkerSpec) -> None:
        self._queues = worker.queues
        self._ttl = worker.failed_ttl
        self._next = 0
        self._due_at = 0.0
        self.is_in_first_round = self._ttl is not None  # which a burst finishes before it ends

    def inputs(self, now: float) -> dict[str, object] | None:
        """For upkeep.lua."""
        if self._ttl is None or now < self._due_at:
            return None
        queues = self._queues[self._next : self._next + _QUEUES_AT_ONCE]
        return {"queues": queues, "ttl_ms": milliseconds(self._ttl)}

    def stop(self) -> None:
        self._ttl = None

    def note_done(self, now: float) -> None:
        """The queues of the last `inputs` have no more to delete."""
        self._next += _QUEUES_AT_ONCE
        if self._next >= len(self._queues):
            self._next, self.is_in_first_round = 0, False
            self._due_at = now + min((self._ttl or 0) / 10, _LONGEST_PAUSE_SECONDS)
