"""The supervisor's dealings with Redis, on a thread of their own so that nothing else waits.

The thread works in rounds: errands, then upkeep, then whatever that found to do. Each step takes
all the shards that need it in one round trip for each node, and does a bounded share of its work.
"""

import json
import logging
import math
import os
import re
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from conqueue.lib import values
from conqueue.lib.exceptions import StoreError
from conqueue.lib.layout import ENDINGS_SUFFIX
from conqueue.lib.outcomes import Report
from conqueue.store.redis import dependencies, keys, upkeep
from conqueue.store.redis.connection.link import TIMEOUT_SECONDS, Link
from conqueue.store.redis.connection.subscription import Subscription
from conqueue.store.redis.upkeep import Release, Upkeep
from conqueue.worker.errands import Errands
from conqueue.worker.old_failures import OldFailures
from conqueue.worker.presence import Presence
from conqueue.worker.renewer import Renewer
from conqueue.worker.signals import Bell
from conqueue.worker.supervisor.troubles import Trouble, Troubles
from conqueue.worker.ticker import Ticker
from conqueue.worker.workload import Workload

_UPKEEP_SECONDS = 0.5  # also how soon a raw push is noticed
_SCANNED_PER_SECOND = 2000  # queues of a roster
_GAP_SECONDS = 0.005  # at least, between upkeeps that were asked for
_RELAY_SECONDS = 0.03  # after a child was woken, until a look at whether it took the work
_RETRY_SECONDS = 0.25
_REPLICAS_SECONDS = 10
_SIGN_OFF_SECONDS = 2.5
_CLOSE_SECONDS = 4


@dataclass
class _Shard:
    number: int
    errands: Errands
    old_failures: OldFailures
    found: Upkeep = field(default_factory=Upkeep)  # by its last upkeep
    wanted: bool = False  # another thread has asked for an upkeep
    must_declare: bool = True
    must_clear_suspects: bool = False
    about: str = ""  # as it has it
    granted: set[str] = field(default_factory=set)
    # Times of the monotonic clock, before which it gets no:
    errands_at: float = 0.0
    upkeep_at: float = 0.0
    retry_at: float = 0.0  # upkeep, however it is asked for
    scan_at: float = 0.0
    deliver_at: float = 0.0
    last_scan_at: float = 0.0
    quiet_since: float = 0.0  # when its last scan began, if no work has been seen since

    @property
    def due_at(self) -> float:
        return max(self.retry_at, 0 if self.wanted else self.upkeep_at)


class Keeper:
    """Keeps the worker's leases and runs upkeep, until closed. Its methods never wait for Redis."""

    def __init__(self, workload: Workload, log: logging.Logger, *, burst: bool) -> None:
        topology = workload.topology
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        self.worker = f"{host}:{os.getpid()}:{os.urandom(4).hex()}"
        self.troubles = Troubles(log, topology.address)
        self.has_reached_redis = False

        self._workload = workload
        self._log = log
        self._burst = burst
        self._lease_seconds = topology.settings.lease_seconds
        self._interval = min(_UPKEEP_SECONDS, self._lease_seconds / 5)
        timeout = max(0.5, min(TIMEOUT_SECONDS, self._lease_seconds / 4))
        self._connecting = threading.Lock()
        self._link = Link(topology, timeout=timeout, patience=0, connecting=self._connecting)
        channel = partial(keys.channel, topology.settings.prefix, "upkeep")
        self._requests = Subscription(
            topology, channel(), channel(self.worker), timeout=timeout, connecting=self._connecting
        )
        self._shards = [
            _Shard(number, Errands(number), OldFailures(workload))
            for number in range(len(topology.bases))
        ]
        # Pids by lease. It is replaced, never changed, since three threads read it.
        self._leases: Mapping[str, int] = {}
        self._presence = Presence(workload, self.worker)
        self._declaration = workload.declaration()
        self._started_at = time.monotonic()
        self._ticker = Ticker(workload, self._link, self.worker, log, self.troubles)
        self._children = 0
        self._note_replicas_at = self._mention_loss_at = 0.0
        self._closing = False
        self._error: Exception | None = None
        self._bell = Bell()
        self._renewer = Renewer(topology, self.worker, self._held_leases, self.troubles, timeout)
        self._thread = threading.Thread(target=self._run, name="conqueue-keeper", daemon=True)
        self._thread.start()

    @property
    def fatal_error(self) -> Exception | None:
        return self._error or self._renewer.fatal_error

    @property
    def has_unsent_outcomes(self) -> bool:
        return any(shard.errands.has_reports for shard in self._shards)

    @contextmanager
    def while_not_connecting(self, seconds: float) -> Iterator[bool]:
        """A fork in the middle of a connect could copy a lock of DNS's or TLS's.

        Gives False if a connect goes on for that long.
        """
        with ExitStack() as held:
            for lock in (self._connecting, self._renewer.connecting):
                if not (is_free := lock.acquire(timeout=seconds)):
                    break
                held.callback(lock.release)
            yield is_free

    def new_lease(self) -> str:
        self._children += 1
        lease = f"{self.worker}.{self._children}"
        self._leases = {**self._leases, lease: 0}
        self._ask_for_upkeep(self._shards)
        return lease

    def introduce(self, lease: str, pid: int) -> None:
        self._leases = {**self._leases, lease: pid}

    def cancelled(self, lease: str) -> set[tuple[int, bytes]]:
        """The claim and entry of each cancelled task under that lease, as of the last upkeep."""
        return {
            (int(claim.rpartition("/")[2]), entry.encode())
            for shard in self._shards
            for entry, claim in shard.found.cancelled.items()
            if claim.startswith(f"{lease}/")
        }

    def suspects(self) -> Mapping[str, float]:
        """By queue, how many children the waiting suspects would fill, as of the last upkeep.

        Endings count towards their queue, whose examiners take them too.
        """
        total: dict[str, float] = defaultdict(float)
        for shard in self._shards:
            for queue, children in shard.found.suspects.items():
                total[queue.removesuffix(ENDINGS_SUFFIX) if self._workload.endings else queue] += (
                    children
                )
        return total

    def settle(self, lease: str, reports: Sequence[Report]) -> None:
        for report in reports:
            report.lease = lease
        for number in {report.shard for report in reports} & set(range(len(self._shards))):
            self._shards[number].errands.settle(lease, [r for r in reports if r.shard == number])
        self._bell.ring()

    def release(self, lease: str, death: bytes | None = None, running: int = 0) -> None:
        # In this order, or an upkeep that follows the release could grant the lease again.
        self._leases = {name: pid for name, pid in self._leases.items() if name != lease}
        for shard in self._shards:
            shard.errands.release(Release(lease, death.decode() if death else None, running))
        self._bell.ring()

    def found_nothing_since(self, moment: float) -> bool:
        """Whether every shard has had an upkeep since then that left nothing for a burst to do."""
        behind = [s for s in self._shards if s.errands or s.quiet_since < moment]
        if stale := [s for s in behind if s.last_scan_at < moment and not s.errands]:
            for shard in stale:
                shard.scan_at = 0.0
            self._ask_for_upkeep(stale)
        return not behind

    def close(self) -> None:
        """Finish the errands if Redis answers. Otherwise the leases run out by themselves."""
        self._closing = True
        self._bell.ring()
        self._thread.join(_CLOSE_SECONDS)
        self._renewer.close()
        if not self._thread.is_alive():
            self._bell.close()

    def _held_leases(self) -> set[str]:
        """A lease lasts until Redis has its child's outcomes."""
        return {*self._leases, *(one for s in self._shards for one in s.errands.ending_leases())}

    def _ask_for_upkeep(self, shards: Sequence[_Shard]) -> None:
        for shard in shards:
            shard.wanted = True
        self._bell.ring()

    def _run(self) -> None:
        try:
            while not self._closing:
                self._run_errands()
                upkept = self._run_upkeep()
                self._ticker.follow({s.number: s.found for s in upkept}, self._age_ms())
                self._deliver_messages(upkept)
                self._clear_suspects()
                self._note_replicas()
                self._wait()
            self._sign_off()
        except Exception as error:
            self._error = error
        finally:
            self._link.close()
            self._requests.close()

    def _sign_off(self) -> None:
        """A dropped connection must not leave our tasks to wait for the lease to run out."""
        self.release(self.worker)
        give_up_at = time.monotonic() + (_SIGN_OFF_SECONDS if self.has_reached_redis else 0)
        while any(shard.errands for shard in self._shards):
            for shard in self._shards:
                shard.errands_at = 0.0
            if not self._run_errands():
                if time.monotonic() >= give_up_at:
                    return
                time.sleep(_RETRY_SECONDS / 5)

    def _run_errands(self) -> bool:
        """Returns whether any got through."""
        due = [s for s in self._shards if s.errands and time.monotonic() >= s.errands_at]
        calls = [shard.errands.next_call() for shard in due]
        replies = self._link.run_many([call for call, _ in calls])
        for shard, (_, done), reply in zip(due, calls, replies, strict=True):
            shard.quiet_since = 0.0
            if self._failed("errands", shard, reply):
                shard.errands_at = time.monotonic() + _RETRY_SECONDS
            else:
                done(reply)
        return not all(isinstance(reply, StoreError) for reply in replies)

    def _run_upkeep(self) -> list[_Shard]:
        """Returns the shards that had one."""
        started = time.monotonic()
        due = [shard for shard in self._shards if started >= shard.due_at]
        for shard in due:
            shard.wanted = False  # before the leases are read, so that a new one is not missed
        leases = self._leases
        inputs = {shard.number: self._upkeep_inputs(shard, leases, started) for shard in due}
        upkept, lost = [], Counter[str]()
        for number, found in upkeep.run(self._link, inputs).items():
            shard = self._shards[number]
            if self._failed("upkeep", shard, found) or isinstance(found, StoreError):
                shard.upkeep_at, shard.retry_at = 0.0, time.monotonic() + _RETRY_SECONDS
            elif found.unknown:
                shard.must_declare, shard.upkeep_at = True, 0.0
            else:
                lost.update(shard.granted.intersection(found.granted))
                shard.granted = {self.worker, *leases}
                if not shard.errands.ending_leases():  # which upkeep leaves out
                    self._renewer.note_renewal(number, started)
                self._learn(shard, found, inputs[number], started)
                upkept.append(shard)
        if lost and started >= self._mention_loss_at:
            self._mention_loss_at = started + 3  # the other shards have lost it too
            self._log.warning(
                "This worker lost its lease, so the tasks that it is running may run again "
                "elsewhere. It was frozen or cut off for over LEASE_SECONDS (%g), or Redis lost "
                "data. It carries on under a new one.",
                self._lease_seconds,
            )
        return upkept

    def _upkeep_inputs(
        self, shard: _Shard, leases: Mapping[str, int], now: float
    ) -> dict[str, Any]:
        about, roster = self._presence.describe(leases), self._workload.roster
        declaration = {**self._declaration, "age_ms": self._age_ms()}
        return {
            "worker": self.worker,
            "leases": list(leases),
            "lease_ms": values.milliseconds(self._lease_seconds),
            "names": self._workload.names,
            "takes": self._workload.takes,
            "burst": self._burst or None,
            "about": about if shard.must_declare or about != shard.about else None,
            "declare": declaration if shard.must_declare else None,
            "scan": roster.queues if roster and now >= shard.scan_at else None,
            "old_failures": shard.old_failures.inputs(now),
        }

    def _learn(self, shard: _Shard, found: Upkeep, sent: Mapping[str, Any], started: float) -> None:
        self.has_reached_redis = True
        # The worker whose limits had won may be the one that has left, even in this very call.
        shard.must_declare = found.departures != shard.found.departures
        shard.found, shard.about = found, sent["about"] or shard.about
        shard.upkeep_at = 0.0 if shard.must_declare else started + self._interval
        for due_ms in (found.next_timer_ms, found.next_tick_ms):
            if due_ms is not None:
                shard.upkeep_at = min(shard.upkeep_at, time.monotonic() + due_ms / 1000)

        if sent["old_failures"] and not found.more_old_failures:
            shard.old_failures.note_done(started)
        if sent["scan"]:
            shard.scan_at = started + len(sent["scan"]) / _SCANNED_PER_SECOND
        if sent["scan"] or not self._workload.roster:
            shard.last_scan_at = shard.quiet_since = started
        if self._ticker.has_work(shard.number, found, is_new=self.worker in found.granted):
            shard.quiet_since = 0.0
            shard.upkeep_at = min(shard.upkeep_at, self._ticker.retry_at(shard.number))
        elif found.work_left:
            shard.quiet_since = 0.0
        if shard.old_failures.is_in_first_round:
            shard.quiet_since = shard.upkeep_at = 0.0
        for other in self._shards if found.solved else ():
            other.must_clear_suspects = True
        self._mention(shard, found)

    def _mention(self, shard: _Shard, found: Upkeep) -> None:
        for queue, old, new in found.limit_changes:
            before, after = _in_words(old), _in_words(new)
            if before != after and self._workload.topology.shard_of(queue) == shard.number:
                level = logging.INFO if before == _in_words("{}") else logging.WARNING
                message = "The limits of the queue %s are now: %s. They were: %s."
                self._log.log(level, message, queue, after, before)
        if found.not_a_list:
            advice = (
                f"The key {found.not_a_list} in Redis is not a list, so its tasks wait. "
                "Rename or delete that key, or use another PREFIX."
            )
            self.troubles.note("lists", Trouble("advice", advice))

    def _deliver_messages(self, sources: Sequence[_Shard]) -> None:
        ways = [
            (source.number, target)
            for source in sources
            for target in source.found.outboxes
            if time.monotonic() >= self._shards[target].deliver_at
        ]
        errors = dependencies.deliver(self._link, ways) if ways else {}
        for way in ways:
            source, target = (self._shards[number] for number in way)
            target.quiet_since = 0.0
            if way in errors:
                target.deliver_at = time.monotonic() + 4 * _RETRY_SECONDS
            else:
                source.upkeep_at = 0.0  # there may be more
        if ways or not any(shard.found.outboxes for shard in self._shards):
            self.troubles.note("messages", next(iter(errors.values()), None))

    def _clear_suspects(self) -> None:
        due = [shard for shard in self._shards if shard.must_clear_suspects]
        replies = self._link.run_many([upkeep.clearing_suspects(shard.number) for shard in due])
        for shard, more in zip(due, replies, strict=True):
            shard.must_clear_suspects = self._failed("suspects", shard, more) or bool(more)
            shard.wanted |= more == 1

    def _note_replicas(self) -> None:
        if time.monotonic() >= self._note_replicas_at and self.has_reached_redis:
            self._note_replicas_at = time.monotonic() + _REPLICAS_SECONDS
            try:
                self._link.note_replicas()
            except StoreError as error:
                trouble = Trouble.of(error)
                if trouble.kind == "refusal":  # upkeep reports an outage
                    self.troubles.note("replicas", trouble._replace(kind="advice"))

    def _wait(self) -> None:
        until = min(
            min(shard.due_at, shard.errands_at if shard.errands else math.inf)
            for shard in self._shards
        )
        requests = self._requests.wait(until - time.monotonic(), [self._bell.descriptor])
        self._bell.silence()
        if refusal := self._requests.refusal:
            return self.troubles.note("channels", Trouble("advice", refusal))
        for shard in self._shards:
            for request, seconds in ((b"%d", _GAP_SECONDS), (b"%d later", _RELAY_SECONDS)):
                if requests is None or request % shard.number in requests:
                    shard.upkeep_at = min(shard.upkeep_at, time.monotonic() + seconds)
        return None

    def _failed(self, step: str, shard: _Shard, reply: object) -> bool:
        error = reply if isinstance(reply, StoreError) else None
        self.troubles.note((step, shard.number), error)
        return error is not None

    def _age_ms(self) -> int:
        return int((time.monotonic() - self._started_at) * 1000)


def _in_words(limits: str) -> str:
    words = [
        f"{name} {value[0]}/{value[1] / 1000:g}s" if isinstance(value, list) else f"{name} {value}"
        for name, value in sorted(json.loads(limits).items())
        if name != "result_ttl_ms"  # which a store may hold from an earlier release
    ]
    return ", ".join(words) or "none"
