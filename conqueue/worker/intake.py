"""A child's dealings with Redis: delivering outcomes, claiming batches, and waiting for more."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store import claiming, keys
from conqueue.store.claiming import Answer, Batch
from conqueue.store.link import Link
from conqueue.store.subscription import Subscription
from conqueue.worker.plan import Plan

# An idle child is woken. It also looks this often, to notice a connection that went silent.
_SAFETY_SECONDS = 5.0
_RETRY_SECONDS = 0.25
_LEASE_RETRY_SECONDS = 0.02


@dataclass
class _Shard:
    number: int
    promising: set[str]  # the queues that may have tasks; for the others a wake-up will come
    reports: list[Report] = field(default_factory=list)
    call: int = 0
    answered: int = 0
    asleep: bool = False
    retry_at: float = 0.0


class Intake:
    def __init__(self, plan: Plan, lease: str) -> None:
        self._queues = plan.queues
        self._lease = lease
        self._link = Link(plan.topology, patience=0)
        channel = keys.channel(plan.topology.settings.prefix, "wake", lease)
        self._wake_ups = Subscription(plan.topology, channel)
        self._wake_ups.wait(0)  # subscribe before the first claim can ask for a wake-up
        self._shard = _Shard(0, set(plan.queues))
        self._look_at = time.monotonic() + _SAFETY_SECONDS

    @property
    def delivered(self) -> bool:
        return not self._shard.reports

    @property
    def exhausted(self) -> bool:
        """Whether every queue was found empty, and every outcome is recorded."""
        return self.delivered and not self._shard.promising

    def report(self, report: Report) -> None:
        self._shard.reports.append(report)

    def look_everywhere(self) -> None:
        self._shard.promising.update(self._queues)
        self._look_at = time.monotonic() + _SAFETY_SECONDS

    def exchange(self, room: Mapping[str, int]) -> Batch | None:
        """Deliver the reports and claim a batch: at most `room[queue]` tasks of one queue."""
        shard = self._shard
        while shard.retry_at <= time.monotonic() and (shard.reports or (room and shard.promising)):
            wants = [(queue, room[queue]) for queue in self._queues] if room else []
            if batch := self._ask(shard, wants).batch:
                return batch
        return None

    def wait(self, descriptors: Sequence[int], seconds: float = _SAFETY_SECONDS) -> None:
        """Sleep until there may be something to do, or a descriptor is readable."""
        now, shard = time.monotonic(), self._shard
        until = min(self._look_at, shard.retry_at if shard.retry_at > now else self._look_at)
        messages = self._wake_ups.wait(min(seconds, until - now), descriptors)
        if messages is None or messages or time.monotonic() >= self._look_at:
            self.look_everywhere()

    def close(self) -> None:
        self._link.close()
        self._wake_ups.close()

    def _ask(self, shard: _Shard, wants: list[tuple[str, int]]) -> Answer:
        shard.call += 1
        try:
            answer = claiming.exchange(
                self._link,
                shard.number,
                self._lease,
                shard.call,
                shard.reports,
                answered=shard.answered,
                holding={},
                wants=wants,
                slept_on=self._queues if shard.asleep else (),
            )
        except StoreError:
            # The supervisor logs outages, once for the whole worker.
            shard.promising.update(self._queues)
            shard.retry_at = time.monotonic() + _RETRY_SECONDS
            return Answer("unreachable")
        if answer.word == "repeated":
            return answer  # a reply was lost; the next call hands back what that one claimed
        shard.reports = []
        if answer.word == "unleased":
            shard.retry_at = time.monotonic() + _LEASE_RETRY_SECONDS
            return answer
        shard.answered = shard.call
        if answer.word == "claimed":
            shard.asleep = False
            shard.promising.update(self._queues)
        elif answer.word == "empty" and wants:
            shard.asleep = True
            shard.promising.clear()
        return answer
