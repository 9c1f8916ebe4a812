"""A child's dealings with Redis: delivering outcomes, claiming batches, and waiting for more.

It claims by *name*: that of a queue, or of a roster that stands for many.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from conqueue.lib.exceptions import StoreError
from conqueue.lib.layout import ENDINGS_SUFFIX, holds_endings
from conqueue.lib.outcomes import Report
from conqueue.store.redis import claiming, keys, reports
from conqueue.store.redis.claiming import Answer, Batch
from conqueue.store.redis.connection.errors import FULL_ADVICE, Full
from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.connection.route import Parking, Unparked
from conqueue.store.redis.connection.subscription import Subscription
from conqueue.worker.child.crowd import Crowd
from conqueue.worker.child.endings import Share
from conqueue.worker.child.runner import Runner
from conqueue.worker.child.sizing import Room
from conqueue.worker.permits import Permits
from conqueue.worker.priority import QueueOrder
from conqueue.worker.shards import Shard, Shards
from conqueue.worker.supervisor.troubles import Trouble
from conqueue.worker.uploads import Uploads
from conqueue.worker.workload import Workload

# An idle child is woken. It also looks this often, to notice a connection that went silent.
_SAFETY_SECONDS = 5
_RETRY_SECONDS = 0.25
_FULL_RETRY_SECONDS = 1
_LEASE_RETRY_SECONDS = 0.01
_WORTH_CLOSING_MS = 200  # a queue whose rate opens sooner is passed over by this child alone
# A connection that was dropped and then works again is not worth a line in the log.
_QUIET_FAILURES = 2

Want = tuple[Any, ...]  # as exchange.lua describes it: a name and a count come first


class Intake:
    """With `suspects_of`, it takes only those queues' suspects, and looks for them by itself."""

    def __init__(
        self,
        workload: Workload,
        lease: str,
        runner: Runner,
        complain: Callable[[Trouble | None], None],
        *,
        ring: Callable[[], None] = lambda: None,
        may_park: bool = False,
        crowd_file: int | None = None,
        suspects_of: Sequence[str] = (),
    ) -> None:
        self._uploads = Uploads(workload.topology, lease, ring)
        self._workload = workload
        hidden = [queue + ENDINGS_SUFFIX for queue in suspects_of] if workload.endings else []
        self._names = (*suspects_of, *hidden) or workload.names
        self._endings = "" if suspects_of or not workload.endings else workload.endings.name
        self._share = Share(1 if runner.serial else workload.settings.concurrency)
        self._roster = "" if suspects_of or not workload.roster else workload.roster.name
        self._takes = "suspects" if suspects_of else workload.takes
        self._lease = lease
        self._runner = runner
        self._complain = complain
        self._crowd = Crowd(crowd_file)
        self._crowded_until, self._crowded_out = 0.0, False
        weights = (
            {self._roster: 1}
            if self._roster and workload.is_weighted
            else workload.settings.weights
        )
        self._priority = QueueOrder(
            [name for name in self._names if name != self._endings], weights, workload.sharing
        )
        self._shards = Shards(len(workload.topology.bases), self._names)
        self._sharded = len(workload.topology.bases) > 1
        self._lost: list[object] = []
        self._connect()
        self._permits = Permits(lease)
        # A parked child can wait for one thing only, on one connection. The others subscribe.
        self._parks = may_park and runner.serial and not self._sharded
        self._doorbell = workload.topology.bases[0] + keys.KEYS["doorbell"] + lease
        if not self._parks:
            self._wake_ups.wait(0)  # subscribe before the first claim can ask for a wake-up
        self._just_listened = False
        self._waiting_for_room: set[int] = set()  # shards
        self._tried_at = 0.0
        self._new_until = time.monotonic() + 2
        self._limited: set[str] = set()  # the queues that had no permit, until the next wake-up
        self._look_seconds = _RETRY_SECONDS if suspects_of else _SAFETY_SECONDS
        self._look_at = time.monotonic() + self._look_seconds
        self._failures: Counter[object] = Counter()  # in a row: by shard, and for permits

    @property
    def delivered(self) -> bool:
        return not self._uploads.waiting and not any(shard.reports for shard in self._shards.all)

    @property
    def exhausted(self) -> bool:
        """Whether every queue was found empty or limited, and every outcome is recorded."""
        return (
            all(shard.promising <= self._limited for shard in self._shards.all) and self.delivered
        )

    @property
    def can_park(self) -> bool:
        return self._parks and self.exhausted

    def look_everywhere(self) -> None:
        for shard in self._shards.all:
            shard.may_have(self._names)
        self._limited.clear()
        self._look_at = time.monotonic() + self._look_seconds

    def stop(self) -> None:
        """Its outcomes can wait no longer for room in Redis. Safe in a signal handler."""
        self._uploads.stopping = True

    def report(self, report: Report) -> None:
        if self._endings:
            self._share.note_report(report)
        if report.outcomes and not self._runner.serial and not self._workload.topology.in_process:
            self._uploads.take_from(report)
        self._shards.all[report.shard].reports.append(report)

    def exchange(self, room: Room | None) -> Batch | None:
        """Deliver the runner's outcomes, and claim tasks of one queue, if there is room."""
        if (self._limited or self._sharded) and not self._just_listened:
            self.wait((), 0)  # more urgent work may have been announced meanwhile
        self._just_listened = False
        self._leave_crowd(None)
        if self._uploads.waiting:
            self._follow_uploads()
        if self._sharded and room:
            self._survey()
        batch, missed = None, set()
        self._crowded_out = self._crowded_out and time.monotonic() < self._crowded_until
        while not batch and (visit := self._shards.next_visit(self._order(room))):
            shard, names = visit
            answer = self._ask(shard, self._wants(names, room) if room else [])
            if answer.word == "limited" and room:
                queue, answer = answer.queue, self._ask_with_permits(shard, answer.queue, room)
                if answer.word == "empty" and (shard.number, queue) in missed:
                    self._limited.add(queue)  # it has only suspects that do not fit here
                    self._look_at = min(self._look_at, time.monotonic() + _RETRY_SECONDS)
                missed.add((shard.number, queue))
            if answer.word == "crowded" and not self._crowd.join(answer.crowd):
                self._crowded_until, self._crowded_out = time.monotonic() + _RETRY_SECONDS, True
            batch = answer.batch
        if self._permits.untold:
            self._note_call("permits", self._permits.tell(self._link))
        self._leave_crowd(batch)
        return batch

    def park(self, room: Room, descriptors: Sequence[int]) -> Batch | None:
        """Wait with the next claim already sent, so that Redis makes it as soon as a task comes."""
        shard, parking = self._shards.all[0], Parking(self._doorbell, _SAFETY_SECONDS, descriptors)
        self.look_everywhere()
        with suppress(Unparked):
            answer = self._ask(shard, self._wants(self._ranking(), room), parking=parking)
            self._parks = self._workload.topology.may_block
            return answer.batch
        return None

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        """Sleep until there may be something to do, or a descriptor is readable."""
        now = time.monotonic()
        retries = (shard.retry_at for shard in self._shards.all)
        until = min([self._look_at, *(moment for moment in retries if moment > self._tried_at)])
        seconds = min(seconds, until - now, _RETRY_SECONDS if self._permits.untold else seconds)
        if self._parks:
            self._wake_ups.sleep(seconds, descriptors)
            return self.look_everywhere()
        messages = self._wake_ups.wait(seconds, descriptors)
        self._just_listened = True
        if messages is None or time.monotonic() >= self._look_at:
            return self.look_everywhere()
        for shard in messages:
            self._shards.all[int(shard)].may_have(self._names)
            self._limited.clear()
        return None

    def reconnect(self) -> None:
        """A handler has closed our descriptors, and their numbers may be its own by now."""
        self._lost += [self._link, self._wake_ups]  # collecting them would close those numbers
        self._crowd = Crowd(None)
        self._connect()

    def close(self) -> None:
        self._link.close()
        self._wake_ups.close()

    def _connect(self) -> None:
        channel = keys.channel(self._workload.settings.prefix, "wake", self._lease)
        self._link = Link(self._workload.topology, patience=0)
        self._wake_ups = Subscription(self._workload.topology, channel)

    def _follow_uploads(self) -> None:
        for report in self._uploads.collect():
            self._permits.free(report)
        if isinstance(error := self._uploads.error if self._uploads.waiting else None, Full):
            self._complain_of_room("uploads")
        else:
            self._note_call("uploads", error)

    def _survey(self) -> None:
        """Ask many shards at once. Visiting each for each queue in turn would take far too long."""
        now = time.monotonic()
        shards = [s for s in self._shards.all if s.unsurveyed and s.retry_at <= now]
        if len(shards) < 2:
            return  # a claim there tells as much
        inputs = {"lease": self._lease, "names": self._names, "takes": self._takes}
        answered = {shard.number: shard.answered for shard in shards}
        found = claiming.survey(self._link, answered, awake=self._takes == "suspects", **inputs)
        for shard, names in zip(shards, found, strict=True):
            if isinstance(names, StoreError):
                self._note_failure(shard, names)
            elif names is None:
                self._wait_for_lease(shard)
            else:
                shard.promising, shard.unsurveyed = names, False
                if not (names or shard.reports):  # so no other call will show that all is well
                    self._note_call(shard.number, None)

    def _leave_crowd(self, batch: Batch | None) -> None:
        if self._crowd.size and not self._runner.companies() and not (batch and batch.has_suspects):
            self._crowd.leave()

    def _order(self, room: Room | None) -> Sequence[str]:
        self._tried_at = time.monotonic()
        if self._waiting_for_room or (self._uploads.waiting and self._uploads.is_behind):
            return ()  # or it would pile up outcomes
        return [name for name in self._ranking() if name not in self._limited] if room else ()

    def _ranking(self) -> Sequence[str]:
        order = self._priority.order
        return self._share.order(self._endings, order) if self._endings else order

    def _wants(self, names: Sequence[str], room: Room) -> list[Want]:
        room = room.at_most(self._priority.max_batch)
        return [
            (name, room.usual, room.by_queue, list(self._limited))
            if name == self._roster
            else (name, *room.at_most(self._share.room), ())
            if name == self._endings
            else (name, room.of(name))
            for name in names
        ]

    def _name_of(self, queue: str) -> str:
        if queue in self._names:
            return queue
        return self._endings if holds_endings(queue) else self._roster

    def _ask_with_permits(self, shard: Shard, queue: str, room: Room) -> Answer:
        self._parks = False  # it must hear of a permit also while it is busy with another queue
        # A serial child would spend permits on tasks that it may only hand back.
        wanted = 1 if self._runner.serial else room.at_most(self._priority.max_batch).of(queue)
        try:
            granted, closed_ms = self._permits.take(self._link, queue, wanted)
            self._note_call("permits", None)
            if closed_ms >= _WORTH_CLOSING_MS:
                claiming.close(self._link, shard.number, queue, closed_ms)
                return Answer("denied")
        except StoreError as error:
            self._note_call("permits", error)
            granted, self._look_at = 0, time.monotonic() + _RETRY_SECONDS
        if not granted:
            self._limited.add(queue)
            return Answer("denied")
        want = (queue, granted) if queue in self._names else (queue, granted, self._roster)
        answer = self._ask(shard, [want], permitted=queue)
        # If the reply was lost, the claim may have been made all the same.
        unsure = granted if answer.word in ("unreachable", "repeated") else 0
        self._permits.use(
            queue, len(answer.batch.entries) if answer.batch else unsure, answer.batch
        )
        return answer

    def _ask(
        self,
        shard: Shard,
        wants: list[Want],
        permitted: str | None = None,
        parking: Parking | None = None,
    ) -> Answer:
        sent, unsent = reports.portion(shard.reports)
        wants = [] if unsent else wants  # nothing new while outcomes pile up
        holding = self._runner.holding(shard.number)
        for report in (*unsent, *(r for r in self._uploads.waiting if r.shard == shard.number)):
            claim = str(report.claim)
            holding[claim] = holding.get(claim, "") + reports.entries_of(report).decode()
        companies = self._runner.companies()
        awake = self._takes == "suspects" or (permitted and permitted not in self._names)
        shard.call += 1
        try:
            answer = claiming.exchange(
                self._link,
                shard.number,
                self._lease,
                shard.call,
                sent,
                answered=shard.answered,
                holding=holding,
                wants=wants,
                takes=self._takes,
                serial=self._runner.serial,
                quick=self._runner.is_quick,
                slept_on=self._names if shard.asleep else (),
                permitted=permitted,
                parking=parking,
                parked=bool(parking) or None,
                stopping=self._uploads.stopping or None,
                awake=awake or None,
                beside=len(companies) or None,
                company=min(companies) if companies else None,
                crowd=self._crowd.size,
                crowded_out=self._crowded_out or None,
            )
        except StoreError as error:
            self._note_failure(shard, error)
            return Answer("unreachable")
        if answer.word == "full":
            self._wait_for_room(shard)
        # After "repeated" a reply was lost; the next call hands back what that one claimed.
        elif answer.word != "repeated":
            self._note_call(shard.number, None)
            self._note_delivery(shard, sent, unsent)
            self._learn(shard, wants, answer)
        return answer

    def _note_failure(self, shard: Shard, error: StoreError) -> None:
        self._note_call(shard.number, error)
        shard.may_have(self._names)
        shard.retry_at = time.monotonic() + _RETRY_SECONDS

    def _note_call(self, source: object, error: StoreError | None) -> None:
        if error:
            self._failures[source] += 1
            if self._failures[source] > _QUIET_FAILURES:
                self._complain(Trouble.of(error))
        elif self._failures and self._failures.pop(source, 0) and not self._failures:
            self._complain(None)

    def _wait_for_room(self, shard: Shard) -> None:
        self._waiting_for_room.add(shard.number)
        shard.retry_at = time.monotonic() + _FULL_RETRY_SECONDS
        self._complain_of_room(shard.number)

    def _complain_of_room(self, source: object) -> None:
        self._failures[source] += 1
        message = (
            f"Redis at {self._link.topology.address} is full, and these tasks' results or errors "
            f"take more room than they free, so children record them slowly. {FULL_ADVICE}"
        )
        self._complain(Trouble("wait", message))

    def _note_delivery(self, shard: Shard, sent: list[Report], unsent: list[Report]) -> None:
        for report in sent:
            self._permits.free(report)
        shard.reports = unsent
        self._waiting_for_room.discard(shard.number)
        if sent and not any(one.reports for one in self._shards.all):
            self._runner.note_delivered()

    def _wait_for_lease(self, shard: Shard) -> None:
        # A new lease reaches the nodes one by one. Going ahead in some would upset priority.
        now = time.monotonic()
        for waiting in self._shards.all if now < self._new_until else [shard]:
            waiting.retry_at = now + _LEASE_RETRY_SECONDS

    def _learn(self, shard: Shard, wants: list[Want], answer: Answer) -> None:
        if answer.word == "unleased":
            self._wait_for_lease(shard)
            return
        shard.unsurveyed &= len(wants) < len(self._names)
        shard.answered = shard.call
        name = answer.queue and self._name_of(answer.queue)
        if self._sharded or answer.word == "empty":
            # It now sleeps on every name that the script passed over.
            shard.promising.difference_update(takewhile(name.__ne__, (want[0] for want in wants)))
            shard.asleep |= bool(wants) and not self._sharded and self._takes != "suspects"
        if answer.batch:
            if name == self._endings:
                self._share.note_claim(answer.batch)
            else:
                self._priority.note_claim(name, len(answer.batch.entries))
            if shard.asleep:
                shard.asleep = False
                shard.promising.update(self._names)
