"""A child's share of the limits that hold for a whole queue."""

from collections import Counter
from typing import Any

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.contract import Claimed
from conqueue.store.redis.connection.link import Link


class Permits:
    def __init__(self, lease: str) -> None:
        self._lease = lease
        self._open: dict[str, int] = {}  # by claim, how many tasks are left
        self._running: Counter[str] = Counter()
        self._used: Counter[str] = Counter()
        self.untold: set[str] = set()  # the queues for which Redis's numbers are out of date

    def take(self, link: Link, queue: str, wanted: int) -> tuple[int, int]:
        """Reserve up to that many, as permit.lua. With none, the child is woken for one."""
        self.untold.add(queue)
        counts: dict[str, Any] = {
            "running": self._running[queue],
            "used": self._used[queue],
            "wanted": wanted,
        }
        home = link.topology.shard_of(queue)
        granted, closed_ms = link.run(home, "permit", queue=queue, lease=self._lease, **counts)
        del self._used[queue]
        if not granted:
            self.untold.discard(queue)
        return granted, closed_ms

    def use(self, queue: str, batch: Claimed | None, unsure: int) -> None:
        self._used[queue] += len(batch.tickets) if batch else unsure
        if batch:
            self._open[batch.claim] = len(batch.tickets)
            self._running[queue] += len(batch.tickets)

    def free(self, report: Report) -> None:
        """Called once Redis has the report."""
        if left := self._open.pop(report.claim, 0):
            if left > report.count:
                self._open[report.claim] = left - report.count
            self._running[report.queue] -= report.count
            self.untold.add(report.queue)

    def tell(self, link: Link) -> StoreError | None:
        """Returns why, if some queue stays untold."""
        failure = None
        for queue in list(self.untold):
            try:
                self.take(link, queue, 0)
            except StoreError as error:
                failure = error
        return failure
