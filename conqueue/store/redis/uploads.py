"""Sends a concurrent child's large results, on a thread and connections of their own.

On a thin link one can take many seconds, in which the child's other tasks must go on.
"""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.contract import Full
from conqueue.store.redis import layout, reports
from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.connection.topology import Topology

_LARGE_BYTES = 256 * 1024
_MAX_WAITING_BYTES = 8 * 1024 * 1024
_RETRY_SECONDS = 0.5


class Uploads:
    """Its methods are for the child's main thread. `ring` is called when there is news."""

    def __init__(self, topology: Topology, ring: Callable[[], None]) -> None:
        self.waiting: list[Report] = []  # in the order of sending, each with one outcome
        self.error: StoreError | None = None  # of the latest try
        self.stopping = False  # they can then wait no longer for room in Redis
        self._topology = topology
        self._ring = ring
        self._unsent: SimpleQueue[Report] | None = None
        self._sent = self._collected = 0
        self._crash: Exception | None = None

    @property
    def is_behind(self) -> bool:
        """Whether the child should take no more tasks for now."""
        size = sum(len(report.outcomes[0].body) for report in self.waiting)
        return size > _MAX_WAITING_BYTES or isinstance(self.error, Full)

    def take_from(self, report: Report) -> None:
        """Move the report's large outcomes here."""
        large = [one for one in report.outcomes if len(one.body) > _LARGE_BYTES]
        if not large:
            return
        report.outcomes = [one for one in report.outcomes if len(one.body) <= _LARGE_BYTES]
        if self._unsent is None:
            self._unsent = SimpleQueue()
            threading.Thread(
                target=self._send_all, args=[self._unsent], name="conqueue-uploads", daemon=True
            ).start()
        for outcome in large:
            self.waiting.append(report.with_only([], [outcome]))
            self._unsent.put(self.waiting[-1])

    def collect(self) -> list[Report]:
        """The reports that Redis has taken since the last call."""
        if self._crash:
            raise self._crash
        count = self._sent - self._collected
        done, self.waiting = self.waiting[:count], self.waiting[count:]
        self._collected += count
        return done

    def _send_all(self, unsent: "SimpleQueue[Report]") -> None:
        link = Link(self._topology, patience=0)
        try:
            while True:
                self._send(link, unsent.get())
        except Exception as error:
            self._crash = error
            self._ring()

    def _send(self, link: Link, report: Report) -> None:
        while error := self._try(link, report):
            self.error = error
            self._ring()
            time.sleep(_RETRY_SECONDS)
        self.error = None
        self._sent += 1
        self._ring()

    def _try(self, link: Link, report: Report) -> StoreError | None:
        shard = layout.read_claim(report.claim)[0]
        (reply,) = link.run_many([reports.settling(shard, [report], may_wait=not self.stopping)])
        if reply == b"full":
            return Full(f"Redis at {link.topology.address} is full.")
        return reply if isinstance(reply, StoreError) else None
