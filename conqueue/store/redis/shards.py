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
    chosen_at: dict[str, float] = field(default_factory=dict)  # by name

    def may_have(self, names: Iterable[str]) -> None:
        self.promising.update(names)
        self.unsurveyed = True


class Shards:
    def __init__(self, count: int, queues: Iterable[str]) -> None:
        self.all = [Shard(number, set(queues)) for number in range(count)]
        self.full: set[int] = set()  # those that have no room for our outcomes
        start = random.SystemRandom().randrange(count)
        self._turns = self.all[start:] + self.all[:start]
        self._here = self._turns[0]
        self._leave_at = 0.0

    def next_visit(self, order: Sequence[str]) -> tuple[Shard, Sequence[str]] | None:
        """A shard, and the queues to claim from there: none if it only has outcomes to deliver."""
        now = time.monotonic()
        if len(self.all) == 1:
            shard = self.all[0]
            # Its own outcomes may make room under a limit, so it asks for tasks with them too.
            is_worth_a_call = shard.reports or not shard.promising.isdisjoint(order)
            return (shard, order) if is_worth_a_call and shard.retry_at <= now else None

        reachable = [shard for shard in self._turns if shard.retry_at <= now]
        name = next((name for name in order for s in reachable if name in s.promising), "")
        best = self._choose(name, reachable, now)
        for shard in reachable:
            if shard.reports and shard is not best:
                return shard, ()
        if best is None:
            return None
        best.chosen_at[name] = now
        return best, self._queues_to_try(best, order, reachable)

    def _choose(self, name: str, reachable: list[Shard], now: float) -> Shard | None:
        """Each name goes round the shards by itself, or names that take turns would skip some."""
        if now <= self._leave_at and self._here.retry_at <= now and name in self._here.promising:
            return self._here
        promising = [shard for shard in reachable if name in shard.promising]
        best = min(promising, key=lambda shard: shard.chosen_at.get(name, 0), default=None)
        if best and best is not self._here:
            self._here, self._leave_at = best, now + _STAY_SECONDS
        return best

    @staticmethod
    def _queues_to_try(shard: Shard, order: Sequence[str], reachable: list[Shard]) -> Sequence[str]:
        """No queue that is less urgent than one that may have tasks elsewhere."""
        for index, queue in enumerate(order):
            if any(queue in other.promising for other in reachable if other is not shard):
                return order[: index + 1]
        return order
