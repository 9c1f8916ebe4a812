"""What a child knows of each shard, and where it goes next."""

import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from conqueue.lib.outcomes import Report

# Staying lets one call both settle and claim. Moving on keeps any shard from starving.
_STAY_SECONDS = 0.02


@dataclass
class Shard:
    number: int
    promising: set[str]  # the queues that may have tasks; for the others a wake-up will come
    unsurveyed: bool = True  # whether those are only a guess
    reports: list[Report] = field(default_factory=list)
    call: int = 0
    answered: int = 0
    asleep: bool = False
    retry_at: float = 0.0

    def may_have(self, names: Iterable[str]) -> None:
        self.promising.update(names)
        self.unsurveyed = True


class Shards:
    def __init__(self, count: int, queues: Iterable[str]) -> None:
        self.all = [Shard(number, set(queues)) for number in range(count)]
        start = random.SystemRandom().randrange(count)
        self._turns = self.all[start:] + self.all[:start]
        self._leave_at = 0.0

    def next_visit(self, order: Sequence[str]) -> tuple[Shard, Sequence[str]] | None:
        """A shard, and the queues to claim from there: none if it only has outcomes to deliver."""
        now = time.monotonic()
        if len(self.all) == 1:
            shard = self.all[0]
            queues = () if shard.promising.isdisjoint(order) else order
            return (shard, queues) if shard.retry_at <= now and (queues or shard.reports) else None

        if now > self._leave_at:
            self._turn_to(1, now)
        reachable = [shard for shard in self._turns if shard.retry_at <= now]
        best = next((s for queue in order for s in reachable if queue in s.promising), None)
        for shard in reachable:
            if shard.reports and shard is not best:
                return shard, ()
        if best is None:
            return None
        if best is not self._turns[0]:
            self._turn_to(self._turns.index(best), now)
        return best, self._queues_to_try(best, order, reachable)

    def _turn_to(self, index: int, now: float) -> None:
        self._turns = self._turns[index:] + self._turns[:index]
        self._leave_at = now + _STAY_SECONDS

    @staticmethod
    def _queues_to_try(shard: Shard, order: Sequence[str], reachable: list[Shard]) -> Sequence[str]:
        """No queue that is less urgent than one that may have tasks elsewhere."""
        for index, queue in enumerate(order):
            if any(queue in other.promising for other in reachable if other is not shard):
                return order[: index + 1]
        return order
