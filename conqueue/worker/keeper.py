"""The supervisor's dealings with Redis, on a thread of their own so that nothing else waits."""

import logging
import os
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from conqueue.lib import values
from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store import claiming, dependencies, keys
from conqueue.store.link import TIMEOUT_SECONDS, Link
from conqueue.store.subscription import Subscription
from conqueue.worker.plan import Plan
from conqueue.worker.presence import Presence
from conqueue.worker.signals import Bell
from conqueue.worker.ticker import Ticker

_UPKEEP_SECONDS = 0.5  # also how soon a raw push is noticed
_GAP_SECONDS = 0.005  # at least, between upkeeps that were asked for
_RELAY_SECONDS = 0.03  # after a child was woken, until a look at whether it took the work
_RETRY_SECONDS = 0.25
_REMINDER_SECONDS = 30
_REPLICAS_SECONDS = 10


@dataclass
class _Shard:
    number: int
    errands: deque[Callable[[], None]] = field(default_factory=deque)
    upkeep_at: float = 0.0
    last_upkeep_at: float = 0.0
    retry_at: float = 0.0
    cancelled: Mapping[str, str] | None = None
    note_replicas_at: float = 0.0
    deliver_at: float = 0.0  # no messages are brought to it before then
    quiet_since: float = 0.0  # when its last upkeep began, if that found no work left


class Keeper:
    """Renews the worker's leases and runs upkeep, until closed. Its methods never block."""

    def __init__(self, plan: Plan, log: logging.Logger) -> None:
        topology = plan.topology
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        self.worker = f"{host}:{os.getpid()}:{os.urandom(4).hex()}"
        self.fatal_error: Exception | None = None
        # Held during calls. Forking in the middle of one could copy a lock of DNS's or TLS's.
        self.calling = threading.Lock()

        self._plan = plan
        self._log = log
        self._lease_seconds = topology.settings.lease_seconds
        self._interval = min(_UPKEEP_SECONDS, self._lease_seconds / 5)
        timeout = max(0.5, min(TIMEOUT_SECONDS, self._lease_seconds / 4))
        self._link = Link(topology, timeout=timeout, patience=0)
        channel = partial(keys.channel, topology.settings.prefix, "upkeep")
        self._requests = Subscription(topology, channel(), channel(self.worker), timeout=timeout)
        self._shards = [_Shard(number) for number in range(len(topology.bases))]
        # Pids by lease. It is replaced, never changed, since two threads read it.
        self._leases: Mapping[str, int] = {}
        self._presence = Presence(plan, self.worker)
        self._announce = bool(plan.failure_hooks)
        self._started_at = time.monotonic()
        self._limits = plan.recorded_limits()
        self._ticker = Ticker(plan, self._link, self.worker, log)
        self._children = 0
        self._complained_at: float | None = None
        self._closing = False
        self._bell = Bell()
        self._thread = threading.Thread(target=self._run, name="conqueue-keeper", daemon=True)
        self._thread.start()

    def new_lease(self) -> str:
        self._children += 1
        lease = f"{self.worker}.{self._children}"
        self._leases = {**self._leases, lease: 0}
        for shard in self._shards:
            self._send(shard, partial(setattr, shard, "upkeep_at", 0.0))
        return lease

    def introduce(self, lease: str, pid: int) -> None:
        self._leases = {**self._leases, lease: pid}

    def cancelled(self, lease: str) -> set[tuple[int, bytes]]:
        """The claim and entry of each cancelled task under that lease, as of the last upkeep."""
        return {
            (int(claim.rpartition("/")[2]), entry.encode())
            for shard in self._shards
            for entry, claim in (shard.cancelled or {}).items()
            if claim.startswith(f"{lease}/")
        }

    def settle(self, lease: str, report: Report) -> None:
        if 0 <= report.shard < len(self._shards):
            errand = partial(claiming.settle, self._link, lease, report, announce=self._announce)
            self._send(self._shards[report.shard], errand)

    def release(self, lease: str, death: bytes | None = None) -> None:
        self._leases = {name: pid for name, pid in self._leases.items() if name != lease}
        for shard in self._shards:
            release = partial(claiming.release, self._link, shard.number, lease, death)
            self._send(shard, partial(release, announce=self._announce))

    def found_nothing_since(self, moment: float) -> bool:
        """Whether every shard has had an upkeep since then that left nothing for a burst to do."""
        behind = [s for s in self._shards if s.errands or s.quiet_since < moment]
        for shard in behind:
            if shard.last_upkeep_at < moment and not shard.errands:
                self._send(shard, partial(setattr, shard, "upkeep_at", 0.0))
        return not behind

    def close(self) -> None:
        """Finish the errands if Redis answers. Otherwise the leases run out by themselves."""
        self._closing = True
        self._bell.ring()
        self._thread.join(TIMEOUT_SECONDS)
        if not self._thread.is_alive():
            self._bell.close()

    def _send(self, shard: _Shard, errand: Callable[[], None]) -> None:
        shard.errands.append(errand)
        self._bell.ring()

    def _run(self) -> None:
        try:
            while not self._closing:
                for shard in self._shards:
                    if time.monotonic() >= shard.retry_at:
                        self._visit(shard)
                self._wait()
            self.release(self.worker)
            for shard in self._shards:
                self._visit(shard)
        except Exception as error:
            self.fatal_error = error
        finally:
            self._link.close()
            self._requests.close()

    def _visit(self, shard: _Shard) -> None:
        try:
            with self.calling:
                self._run_errands(shard)
                if time.monotonic() >= shard.upkeep_at and not self._closing:
                    self._upkeep(shard)
                if time.monotonic() >= shard.note_replicas_at:
                    self._link.note_replicas(shard.number)
                    shard.note_replicas_at = time.monotonic() + _REPLICAS_SECONDS
        except StoreError as error:
            shard.retry_at = time.monotonic() + _RETRY_SECONDS
            self._complain(error)
        else:
            shard.retry_at = 0.0
            if self._complained_at is not None and not any(s.retry_at for s in self._shards):
                self._complained_at = None
                self._log.info("Redis at %s answers again", self._plan.topology.address)

    def _run_errands(self, shard: _Shard) -> None:
        while shard.errands:
            shard.quiet_since = 0.0
            shard.errands[0]()
            shard.errands.popleft()

    def _upkeep(self, shard: _Shard) -> None:
        started = time.monotonic()
        age_ms = int((started - self._started_at) * 1000)
        upkeep = claiming.upkeep(
            self._link,
            shard.number,
            worker=self.worker,
            about=self._presence.describe(self._leases),
            leases=list(self._leases),
            announce=self._announce,
            limits=self._limits,
            age_ms=age_ms,
            http=bool(self._plan.settings.http.allowed_hosts),
            lease_ms=values.milliseconds(self._lease_seconds),
            queues=self._plan.queues,
        )
        shard.last_upkeep_at, shard.cancelled = started, upkeep.cancelled
        shard.quiet_since = 0.0
        shard.upkeep_at = started + self._interval
        for due_ms in (upkeep.next_timer_ms, upkeep.next_tick_ms):
            if due_ms is not None:
                shard.upkeep_at = min(shard.upkeep_at, time.monotonic() + due_ms / 1000)
        if self._ticker.follow(shard.number, upkeep, age_ms):
            shard.upkeep_at = 0.0
        elif not upkeep.work_left:
            shard.quiet_since = started
        for target in upkeep.outboxes or ():
            self._deliver(shard, self._shards[target])

    def _deliver(self, source: _Shard, target: _Shard) -> None:
        if time.monotonic() < target.deliver_at:
            return
        target.quiet_since = 0.0
        try:
            dependencies.deliver(self._link, source.number, target.number)
            source.upkeep_at = 0.0  # there may be more
        except StoreError:
            target.deliver_at = time.monotonic() + 4 * _RETRY_SECONDS

    def _wait(self) -> None:
        until = min(shard.retry_at or shard.upkeep_at for shard in self._shards)
        requests = self._requests.wait(until - time.monotonic(), [self._bell.descriptor])
        self._bell.silence()
        for shard in self._shards:
            for request, seconds in ((b"%d", _GAP_SECONDS), (b"%d later", _RELAY_SECONDS)):
                if requests is None or request % shard.number in requests:
                    shard.upkeep_at = min(shard.upkeep_at, time.monotonic() + seconds)

    def _complain(self, error: StoreError) -> None:
        now = time.monotonic()
        if self._complained_at is None or now > self._complained_at + _REMINDER_SECONDS:
            self._complained_at = now
            self._log.warning("%s The worker waits, and keeps trying.", error)
