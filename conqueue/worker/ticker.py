"""A supervisor's part in schedules: declaring those in its code, and firing whatever is due."""

import logging
from collections import defaultdict

from conqueue.lib.schedules import Schedule
from conqueue.store import schedules
from conqueue.store.claiming import Upkeep
from conqueue.store.link import Link
from conqueue.worker.plan import Plan


class Ticker:
    def __init__(self, plan: Plan, link: Link, worker: str, log: logging.Logger) -> None:
        self._link = link
        self._worker = worker
        self._log = log
        self._declared: dict[int, list[Schedule]] = defaultdict(list)
        for declared in {**plan.settings.schedules, **plan.registry.schedules}.values():
            schedule = plan.registry.complete(declared, plan.settings.max_payload_bytes)
            self._declared[plan.topology.shard_of(schedule.home)].append(schedule)
        self._departures: dict[int, int] = {}
        self._undeclared = set(self._declared)

    def follow(self, shard: int, upkeep: Upkeep, age_ms: int) -> bool:
        """Act on what an upkeep found. Returns whether that calls for another."""
        # Redis may have lost its data, or the worker whose definitions had won may be gone.
        changed = upkeep.registered or self._departures.get(shard) != upkeep.departures
        self._departures[shard] = upkeep.departures
        if changed and shard in self._declared:
            self._undeclared.add(shard)
        if shard in self._undeclared:
            for schedule in self._declared[shard]:
                schedules.put(self._link, schedule, worker=self._worker, age_ms=age_ms)
            self._undeclared.discard(shard)
            return True
        if upkeep.next_tick_ms == 0:
            for complaint in schedules.fire_due(self._link, shard):
                self._log.error("%s", complaint)
        return upkeep.next_tick_ms == 0
