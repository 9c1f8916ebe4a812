"""The contract's `Upkeep`, on Redis: all that a supervisor has to do with it.

The heartbeat's thread calls `beat` and `wait`, and its second thread `renew`. The supervisor's
main loop calls the rest, which only leave notes for the next beat or read what the last one found.
A beat is errands, then upkeep.lua, then whatever that found to do. Each step takes all the shards
that need it in one round trip for each node, and does a bounded share of its work.
"""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from conqueue.lib.codec import dump
from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.lib.values import milliseconds
from conqueue.store.contract import Outlook, SupervisorSpec, Trouble, Upkeep, WorkerSpec
from conqueue.store.redis import keys, messages, scripts
from conqueue.store.redis.connection.link import TIMEOUT_SECONDS, Link, ScriptCall
from conqueue.store.redis.connection.subscription import Subscription
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.errands import Errands
from conqueue.store.redis.roster import Names
from conqueue.store.redis.schedules import Ticker
from conqueue.store.upkeeping import (
    DeadWorkers,
    OldFailures,
    Release,
    mention_limits,
    mention_lost_lease,
    sum_suspects,
)

_UPKEEP_SECONDS = 0.5  # also how soon a raw push is noticed
_SCANNED_PER_SECOND = 2000  # queues of a roster
_GAP_SECONDS = 0.005  # at least, between upkeeps that were asked for
_RELAY_SECONDS = 0.03  # after a child was woken, until a look at whether it took the work
_RETRY_SECONDS = 0.25
_REPLICAS_SECONDS = 10
_SIGN_OFF_SECONDS = 2.5
_OLD_WORKERS = (
    "Workers of an earlier release still use this Redis, and could not read what this one stores. "
    "Stop them. This worker takes no task until they have gone."
)
_NO_PERSISTENCE = (
    "This Redis has no append-only file and no replica, so if it crashes, it loses every task "
    "added since its last snapshot. In production, set appendonly yes in its configuration."
)


class Findings(msgspec.Struct, frozen=True):
    """What upkeep.lua found in one shard."""

    unknown: bool = False  # it does not know this worker, and did nothing
    old_leases: int | None = None  # if it is of format 1: how many are live
    work_left: bool = True  # whether a burst must go on
    granted: Sequence[str] = ()  # the leases that it did not have
    dead_workers: Sequence[str] = ()  # whose tasks it took back
    departures: int = 0  # how many workers have ever left
    next_tick_ms: float | None = None
    next_timer_ms: float | None = None
    next_timeout_ms: float | None = None
    outboxes: Sequence[int] = ()  # the shards for which this one has messages
    cancelled: Mapping[str, str] = {}  # entries, with the claims that hold them
    suspects: Mapping[str, float] = {}  # by queue, how many children they would fill
    solved: bool = False  # whether a search among suspects has found a task at fault
    limit_changes: Sequence[tuple[str, str, str]] = ()  # a queue, and its old and new JSON
    not_a_list: str | None = None  # a queue's key that holds something else
    more_old_failures: bool = False  # whether those queues have more for FAILED_TTL to delete


_read_findings = msgspec.json.Decoder(Findings).decode


@dataclass
class _Shard:
    number: int
    errands: Errands
    old_failures: OldFailures
    found: Findings = field(default_factory=Findings)  # by its last upkeep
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
    # And of its last:
    renewed_at: float = field(default_factory=time.monotonic)
    last_scan_at: float = 0.0
    quiet_since: float = 0.0  # scan, if no work has been seen since

    @property
    def due_at(self) -> float:
        return max(self.retry_at, 0 if self.wanted else self.upkeep_at)


class RedisUpkeep(Upkeep):
    def __init__(self, topology: Topology, worker: WorkerSpec, supervisor: SupervisorSpec) -> None:
        scripts.load_all()
        self._topology = topology
        self._spec = worker
        self._supervisor = supervisor
        self._worker = supervisor.worker
        self._complain = supervisor.complain
        self._names = Names(worker, topology.settings.weights)
        self._interval = min(_UPKEEP_SECONDS, worker.lease_seconds / 5)
        timeout = max(0.5, min(TIMEOUT_SECONDS, worker.lease_seconds / 4))
        self._connecting = beats, renewals = threading.Lock(), threading.Lock()
        link = partial(Link, topology, timeout=timeout, patience=0)
        self._link, self._renewals = link(connecting=beats), link(connecting=renewals, insists=True)
        channel = partial(keys.channel, topology.settings.prefix, "upkeep")
        self._requests = Subscription(
            topology, channel(), channel(self._worker), timeout=timeout, connecting=beats
        )
        self._shards = [_Shard(n, Errands(n), OldFailures(worker)) for n in topology.shards]
        # Pids by lease. It is replaced, never changed, since three threads read it.
        self._leases: Mapping[str, int] = {}
        self._started_at = time.monotonic()
        self._ticker = Ticker(worker.schedules, self._link, supervisor)
        self._note_replicas_at = self._mention_loss_at = 0.0
        self._dead_workers = DeadWorkers(supervisor.log)
        self._has_checked_persistence = False

    @property
    def has_unsent_outcomes(self) -> bool:
        return any(shard.errands.has_reports for shard in self._shards)

    def grant(self, lease: str, pid: int = 0) -> None:
        is_new, self._leases = lease not in self._leases, {**self._leases, lease: pid}
        self._ask_for_upkeep(self._shards if is_new else ())

    def settle(self, lease: str, reports: Sequence[Report]) -> None:
        for shard in self._shards:
            if own := [one for one in reports if one.claim.startswith(f"{shard.number}/{lease}/")]:
                shard.errands.settle(lease, own)
        self._supervisor.ring()

    def release(self, lease: str, death: bytes | None = None, running: int = 0) -> None:
        # In this order, or an upkeep that follows the release could grant the lease again.
        self._leases = {name: pid for name, pid in self._leases.items() if name != lease}
        for shard in self._shards:
            shard.errands.release(Release(lease, death.decode() if death else None, running))
        self._supervisor.ring()

    def cancelled(self, lease: str) -> set[tuple[str, str]]:
        return {
            (f"{shard.number}/{claim}", entry[1:])
            for shard in self._shards
            for entry, claim in shard.found.cancelled.items()
            if claim.startswith(f"{lease}/")
        }

    def suspects(self) -> Mapping[str, float]:
        return sum_suspects(self._spec, (shard.found.suspects for shard in self._shards))

    def found_nothing_since(self, moment: float) -> bool:
        behind = [s for s in self._shards if s.errands or s.quiet_since < moment]
        if stale := [s for s in behind if s.last_scan_at < moment and not s.errands]:
            for shard in stale:
                shard.scan_at = 0.0
            self._ask_for_upkeep(stale)
        return not behind

    @contextmanager
    def forking(self, seconds: float) -> Iterator[bool]:
        """A fork in the middle of a connect could copy a lock of DNS's or TLS's."""
        with ExitStack() as held:
            for lock in self._connecting:
                if not (is_free := lock.acquire(timeout=seconds)):
                    break
                held.callback(lock.release)
            yield is_free

    def beat(self) -> None:
        self._run_errands()
        upkept = self._run_upkeep([s for s in self._shards if time.monotonic() >= s.due_at])
        self._ticker.follow({s.number: s.found.next_tick_ms for s in upkept}, self._age_ms())
        self._deliver_messages(upkept)
        self._clear_suspects()
        self._note_replicas()

    def wait(self, descriptor: int) -> None:
        until = min(min(s.due_at, s.errands_at if s.errands else math.inf) for s in self._shards)
        requests = self._requests.wait(until - time.monotonic(), [descriptor])
        if refusal := self._requests.refusal:
            return self._complain("channels", Trouble("advice", refusal))
        for shard in self._shards:
            for request, seconds in ((b"%d", _GAP_SECONDS), (b"%d later", _RELAY_SECONDS)):
                if requests is None or request % shard.number in requests:
                    shard.upkeep_at = min(shard.upkeep_at, time.monotonic() + seconds)
        return None

    def renew(self, late_seconds: float) -> None:
        now = time.monotonic()
        late = [shard for shard in self._shards if now > shard.renewed_at + late_seconds]
        # A lease lasts until Redis has its child's outcomes.
        held = {*self._leases, *(one for s in self._shards for one in s.errands.ending_leases())}
        inputs = self._lease_inputs([*held])
        replies = self._renewals.run_many(
            [ScriptCall(shard.number, "renew", inputs) for shard in late]
        )
        for shard, reply in zip(late, replies, strict=True):
            shard.renewed_at = shard.renewed_at if isinstance(reply, StoreError) else now
        self._complain("renewal", next((r for r in replies if isinstance(r, StoreError)), None))

    def catch_up(self, skip_ms: float = 0, *, timeouts: bool = False) -> Outlook:
        skip = {"skip_ms": skip_ms or None, "skips_timeouts": timeouts or None}
        self._finish_errands(0)
        due = self._shards
        while due:
            for shard in due:
                shard.scan_at = 0.0
            self._deliver_messages(self._run_upkeep(due, skip, raises=True))
            self._clear_suspects()
            due = [s for s in due if s.must_declare or s.old_failures.is_in_first_round]
        for shard in self._shards:
            shard.old_failures.stop()
        timers = [s.found.next_timer_ms for s in self._shards if s.found.next_timer_ms is not None]
        timeouts_ms = [f for s in self._shards if (f := s.found.next_timeout_ms) is not None]
        has_work = any(shard.found.work_left for shard in self._shards)
        return Outlook(has_work, min(timers, default=None), min(timeouts_ms, default=None))

    def sign_off(self) -> None:
        self.release(self._worker)
        # A dropped connection must not leave our tasks to wait for the lease to run out.
        self._finish_errands(_SIGN_OFF_SECONDS if self.has_reached_store else 0)
        self._link.close()
        self._requests.close()
        if not self._connecting[1].locked():
            self._renewals.close()

    def _ask_for_upkeep(self, shards: Sequence[_Shard]) -> None:
        for shard in shards:
            shard.wanted = True
        self._supervisor.ring()

    def _finish_errands(self, patience: float) -> None:
        give_up_at = time.monotonic() + patience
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

    def _run_upkeep(
        self, due: Sequence[_Shard], skip: dict[str, Any] | None = None, *, raises: bool = False
    ) -> list[_Shard]:
        """Returns the shards that had one."""
        started = time.monotonic()
        for shard in due:
            shard.wanted = False  # before the leases are read, so that a new one is not missed
        leases, upkept = self._leases, []
        calls = [
            ScriptCall(s.number, "upkeep", self._inputs(s, leases, started) | (skip or {}))
            for s in due
        ]
        for shard, call, reply in zip(due, calls, self._link.run_many(calls), strict=True):
            if raises and isinstance(reply, StoreError):
                raise reply
            if self._failed("upkeep", shard, reply):
                shard.upkeep_at, shard.retry_at = 0.0, time.monotonic() + _RETRY_SECONDS
            elif (found := _read_findings(reply)).unknown:
                shard.must_declare, shard.upkeep_at = True, 0.0
                if found.old_leases is not None:
                    shard.retry_at = time.monotonic() + _RETRY_SECONDS
                if found.old_leases:
                    self._complain("upgrade", Trouble("advice", _OLD_WORKERS))
            else:
                self._mention(shard, found)
                shard.granted = {self._worker, *leases}
                self._learn(shard, found, call.inputs, started)
                upkept.append(shard)
        return upkept

    def _lease_inputs(self, leases: list[str]) -> dict[str, Any]:
        lease_ms = milliseconds(self._spec.lease_seconds)
        return {"worker": self._worker, "leases": leases, "lease_ms": lease_ms}

    def _inputs(self, shard: _Shard, leases: Mapping[str, int], now: float) -> dict[str, Any]:
        about, roster = self._supervisor.describe(leases), self._names.roster
        return self._lease_inputs([*leases]) | {
            "names": self._names.all,
            "takes": self._names.takes,
            "burst": self._supervisor.burst or None,
            "about": about if shard.must_declare or about != shard.about else None,
            "declare": self._declaration() if shard.must_declare else None,
            "scan": roster.queues if roster and now >= shard.scan_at else None,
            "old_failures": shard.old_failures.inputs(now),
        }

    def _declaration(self) -> dict[str, object]:
        """For declare.lua."""
        spec, settings = self._spec, self._topology.settings
        return {
            "age_ms": self._age_ms(),
            "queues": spec.queues,
            "limits": {queue: dump(limits).decode() for queue, limits in spec.limits.items()},
            "ttl_ms": settings.policy.result_ttl_ms,
            "queue_ttls": {name: one.policy.result_ttl_ms for name, one in settings.queues.items()},
            "handler_ttls": spec.handler_ttls_ms,
            "function_ttls": {n: ms is not None and ms for n, ms in spec.function_ttls_ms.items()},
            "rosters": [one for one in (self._names.roster, self._names.endings) if one],
            "hooked": spec.has_ended_hook,
            "announce": spec.has_failure_hook,
            "http": bool(settings.http.allowed_hosts),
        }

    def _learn(
        self, shard: _Shard, found: Findings, inputs: Mapping[str, Any], started: float
    ) -> None:
        self.has_reached_store = True
        if not shard.errands.ending_leases():  # which upkeep leaves out
            shard.renewed_at = started
        for other in self._shards if found.solved else ():
            other.must_clear_suspects = True
        # The worker whose limits had won may be the one that has left, even in this very call.
        shard.must_declare = found.departures != shard.found.departures
        shard.found, shard.about = found, inputs["about"] or shard.about
        shard.upkeep_at = 0.0 if shard.must_declare else started + self._interval
        for due_ms in (found.next_timer_ms, found.next_timeout_ms, found.next_tick_ms):
            if due_ms is not None:
                shard.upkeep_at = min(shard.upkeep_at, time.monotonic() + due_ms / 1000)

        if inputs["old_failures"] and not found.more_old_failures:
            shard.old_failures.note_done(started)
        if inputs["scan"]:
            shard.scan_at = started + len(inputs["scan"]) / _SCANNED_PER_SECOND
        if inputs["scan"] or not self._names.roster:
            shard.last_scan_at = shard.quiet_since = started
        # Redis may have lost its data, or the worker whose schedules had won may be gone.
        if shard.must_declare or self._worker in found.granted:
            self._ticker.declare_again(shard.number)
        if self._ticker.has_undeclared(shard.number) or found.next_tick_ms == 0:
            shard.quiet_since = 0.0
            shard.upkeep_at = min(shard.upkeep_at, self._ticker.retry_at[shard.number])
        elif found.work_left:
            shard.quiet_since = 0.0
        if shard.old_failures.is_in_first_round:
            shard.quiet_since = shard.upkeep_at = 0.0

    def _mention(self, shard: _Shard, found: Findings) -> None:
        log = self._supervisor.log
        if shard.granted.intersection(found.granted) and time.monotonic() >= self._mention_loss_at:
            self._mention_loss_at = time.monotonic() + 3  # the other shards have lost it too
            mention_lost_lease(log, self._spec.lease_seconds)
        self._dead_workers.mention(found.dead_workers)
        for queue, old, new in found.limit_changes:
            if self._topology.shard_of(queue) == shard.number:
                mention_limits(log, queue, old, new)
        if found.not_a_list:
            advice = (
                f"The key {found.not_a_list} in Redis is not a list, so its tasks wait. "
                "Rename or delete that key, or use another PREFIX."
            )
            self._complain("lists", Trouble("advice", advice))

    def _deliver_messages(self, sources: Sequence[_Shard]) -> None:
        ways = [
            (source.number, target)
            for source in sources
            for target in source.found.outboxes
            if time.monotonic() >= self._shards[target].deliver_at
        ]
        errors = messages.deliver(self._link, ways) if ways else {}
        for way in ways:
            source, target = (self._shards[number] for number in way)
            target.quiet_since = 0.0
            if way in errors:
                target.deliver_at = time.monotonic() + 4 * _RETRY_SECONDS
            else:
                source.upkeep_at = 0.0  # there may be more
        if ways or not any(shard.found.outboxes for shard in self._shards):
            self._complain("messages", next(iter(errors.values()), None))

    def _clear_suspects(self) -> None:
        due = [shard for shard in self._shards if shard.must_clear_suspects]
        replies = self._link.run_many(
            [ScriptCall(shard.number, "clear_suspects", {}) for shard in due]
        )
        for shard, more in zip(due, replies, strict=True):
            shard.must_clear_suspects = self._failed("suspects", shard, more) or bool(more)
            shard.wanted |= more == 1

    def _note_replicas(self) -> None:
        if time.monotonic() >= self._note_replicas_at and self.has_reached_store:
            self._note_replicas_at = time.monotonic() + _REPLICAS_SECONDS
            try:
                self._link.note_replicas()
                self._check_persistence()
            except StoreError as error:
                if Trouble.of(error).kind == "refusal":  # upkeep reports an outage
                    self._complain("replicas", Trouble("advice", str(error)))

    def _check_persistence(self) -> None:
        if not self._has_checked_persistence and self._link.has_only_memory():
            self._complain("persistence", Trouble("advice", _NO_PERSISTENCE))
        self._has_checked_persistence = True

    def _failed(self, step: str, shard: _Shard, reply: object) -> bool:
        error = reply if isinstance(reply, StoreError) else None
        self._complain((step, shard.number), error)
        return error is not None

    def _age_ms(self) -> int:
        return int((time.monotonic() - self._started_at) * 1000)
