"""A supervisor's part in schedules: declaring those in its code, and firing whatever is due."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from conqueue.lib.exceptions import StoreError
from conqueue.lib.schedules import Schedule
from conqueue.store.contract import SupervisorSpec
from conqueue.store.redis import schedules
from conqueue.store.redis.connection.link import Link

_CALLS_PER_ROUND = 400  # declaring a schedule takes one in each shard
_RETRY_SECONDS = 0.25


class Ticker:
    """Runs within a beat of the upkeep."""

    def __init__(
        self, declared: Sequence[Schedule], link: Link, supervisor: SupervisorSpec
    ) -> None:
        self.retry_at: dict[int, float] = defaultdict(float)
        self._link = link
        self._supervisor = supervisor
        self._declared: dict[int, list[Schedule]] = defaultdict(list)
        for schedule in declared:
            self._declared[schedules.home_of(link, schedule)].append(schedule)
        self._undeclared = self._declared.copy()

    def declare_again(self, shard: int) -> None:
        self._undeclared[shard] = self._declared[shard]

    def has_undeclared(self, shard: int) -> bool:
        return bool(self._undeclared[shard])

    def follow(self, next_ticks_ms: Mapping[int, float | None], age_ms: int) -> None:
        """Act on what a round of upkeep found."""
        shards = [shard for shard in next_ticks_ms if time.monotonic() >= self.retry_at[shard]]
        # Until a shard has this worker's schedules, their ticks could be taken for abandoned.
        due = [s for s in shards if next_ticks_ms[s] == 0 and not self._undeclared[s]]
        complaints, errors = schedules.fire_due(self._link, due) if due else ([], {})
        for complaint in complaints:
            self._supervisor.log.error("%s", complaint)
        if undeclared := [shard for shard in shards if self._undeclared[shard]]:
            due.append(shard := undeclared[0])
            try:
                self._declare_some(shard, age_ms)
            except StoreError as error:
                errors[shard] = error
        for shard in shards:
            if shard in due or shard not in undeclared:
                self._supervisor.complain(("schedules", shard), errors.get(shard))
        for shard in errors:
            self.retry_at[shard] = time.monotonic() + _RETRY_SECONDS

    def _declare_some(self, shard: int, age_ms: int) -> None:
        count = max(1, _CALLS_PER_ROUND // len(self._link.topology.bases))
        some, worker = self._undeclared[shard][:count], self._supervisor.worker
        schedules.declare(self._link, shard, some, worker, age_ms)
        self._undeclared[shard] = self._undeclared[shard][count:]
