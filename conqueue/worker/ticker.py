"""A supervisor's part in schedules: declaring those in its code, and firing whatever is due."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from conqueue.lib.exceptions import StoreError
from conqueue.lib.schedules import Schedule
from conqueue.store.redis import schedules
from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.upkeep import Upkeep
from conqueue.worker.supervisor.troubles import Troubles
from conqueue.worker.workload import Workload

_CALLS_PER_ROUND = 400  # declaring a schedule takes one in each shard
_RETRY_SECONDS = 0.25


class Ticker:
    """Runs on the keeper's thread."""

    def __init__(
        self, workload: Workload, link: Link, worker: str, log: logging.Logger, troubles: Troubles
    ) -> None:
        self._link = link
        self._worker = worker
        self._log = log
        self._troubles = troubles
        self._declared: dict[int, list[Schedule]] = defaultdict(list)
        for declared in {**workload.settings.schedules, **workload.registry.schedules}.values():
            schedule = workload.registry.complete(declared, workload.settings.max_payload_bytes)
            self._declared[workload.topology.shard_of(schedule.home)].append(schedule)
        self._departures: dict[int, int] = {}
        self._undeclared: dict[int, list[Schedule]] = {}
        self._retry_at: dict[int, float] = defaultdict(float)

    def has_work(self, shard: int, found: Upkeep, *, is_new: bool) -> bool:
        """Whether `follow` has something to do there, and so another upkeep is called for."""
        # Redis may have lost its data, or the worker whose definitions had won may be gone.
        if is_new or self._departures.get(shard) != found.departures:
            self._undeclared[shard] = self._declared[shard]
        self._departures[shard] = found.departures
        return bool(self._undeclared[shard]) or found.next_tick_ms == 0

    def retry_at(self, shard: int) -> float:
        return self._retry_at[shard]

    def follow(self, found: Mapping[int, Upkeep], age_ms: int) -> None:
        """Act on what a round of upkeep found."""
        shards = [shard for shard in found if time.monotonic() >= self._retry_at[shard]]
        # Until a shard has this worker's schedules, their ticks could be taken for abandoned.
        due = [s for s in shards if found[s].next_tick_ms == 0 and not self._undeclared[s]]
        complaints, errors = schedules.fire_due(self._link, due) if due else ([], {})
        for complaint in complaints:
            self._log.error("%s", complaint)
        if undeclared := [shard for shard in shards if self._undeclared[shard]]:
            due.append(shard := undeclared[0])
            try:
                self._declare_some(shard, age_ms)
            except StoreError as error:
                errors[shard] = error
        for shard in shards:
            if shard in due or shard not in undeclared:
                self._troubles.note(("schedules", shard), errors.get(shard))
        for shard in errors:
            self._retry_at[shard] = time.monotonic() + _RETRY_SECONDS

    def _declare_some(self, shard: int, age_ms: int) -> None:
        count = max(1, _CALLS_PER_ROUND // len(self._link.topology.bases))
        schedules.declare(self._link, shard, self._undeclared[shard][:count], self._worker, age_ms)
        self._undeclared[shard] = self._undeclared[shard][count:]
