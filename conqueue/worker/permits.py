"""A child's share of the limits that hold for a whole queue."""

from collections import Counter

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.redis import claiming
from conqueue.store.redis.claiming import Batch
from conqueue.store.redis.connection.link import Link


class Permits:
    def __init__(self, lease: str) -> None:
        self._lease = lease
        self._open: dict[tuple[int, int], tuple[str, int]] = {}  # by claim: queue, tasks left
        self._running: Counter[str] = Counter()
        self._used: Counter[str] = Counter()
        self.untold: set[str] = set()  # the queues for which Redis's numbers are out of date

    def take(self, link: Link, queue: str, wanted: int) -> tuple[int, int]:
        """Reserve up to that many, as `claiming.permit`. With none, the child is woken for one."""
        self.untold.add(queue)
        granted, closed_ms = claiming.permit(
            link,
            queue,
            lease=self._lease,
            running=self._running[queue],
            used=self._used[queue],
            wanted=wanted,
        )
        del self._used[queue]
        if not granted:
            self.untold.discard(queue)
        return granted, closed_ms

    def use(self, queue: str, count: int, batch: Batch | None) -> None:
        self._used[queue] += count
        if batch:
            self._open[batch.shard, batch.claim] = queue, count
            self._running[queue] += count

    def free(self, report: Report) -> None:
        """Called once Redis has the report."""
        if held := self._open.pop((report.shard, report.claim), None):
            queue, left = held
            ended = len(report.results) + len(report.outcomes)
            if left > ended:
                self._open[report.shard, report.claim] = queue, left - ended
            self._running[queue] -= ended
            self.untold.add(queue)

    def tell(self, link: Link) -> StoreError | None:
        """Returns why, if some queue stays untold."""
        failure = None
        for queue in list(self.untold):
            try:
                self.take(link, queue, 0)
            except StoreError as error:
                failure = error
        return failure
