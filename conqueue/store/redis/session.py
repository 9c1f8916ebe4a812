"""The contract's `Session`, on Redis: a child's main thread settles, claims and waits through it.

It claims by *name*: that of a queue, or of a roster that stands for many. For each shard and name
it is in one of these states, and the replies of exchange.lua move it between them:

    state       means                               it leaves on
    promising   the name may have tasks there       EMPTY, or a claim from a later name: asleep
    asleep      Redis will wake us for it           a wake-up, or 5 s: promising
    limited     on a Cluster, it had no permit      the same
    away        the shard is passed over for now    its `retry_at`: promising

UNREACHABLE, UNLEASED and FULL send a shard away. After FULL, nothing is claimed anywhere until the
outcomes are in. AGAIN, REPEATED and CROWDED change no state, so the call is simply made again.

There are two ways to sleep. A serial child on a single Redis *parks*: it blocks on a list, with its
next claim already sent behind that. Any other child listens on a channel.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.contract import ChildSpec, Claimed, Full, Room, Session, Trouble, WorkerSpec
from conqueue.store.ordering import EndingsShare, QueueOrder
from conqueue.store.redis import claiming, keys, layout, reports, scripts
from conqueue.store.redis.claiming import Exchanged, Reply
from conqueue.store.redis.connection.errors import FULL_ADVICE
from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.connection.route import Parking, Unparked
from conqueue.store.redis.connection.subscription import Subscription
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.roster import Names
from conqueue.store.redis.shards import Permits, Shard, Shards
from conqueue.store.redis.uploads import Uploads

# An idle child is woken. It also looks this often, to notice a connection that went silent.
_SAFETY_SECONDS = 5
_RETRY_SECONDS = 0.25
_FULL_RETRY_SECONDS = 1
_LEASE_RETRY_SECONDS = 0.01
_WORTH_CLOSING_MS = 200  # a queue whose rate opens sooner is passed over by this child alone
# A connection that was dropped and then works again is not worth a line in the log.
_QUIET_FAILURES = 2

Want = tuple[Any, ...]  # as exchange.lua describes it: a name and a count come first


class RedisSession(Session):
    def __init__(self, topology: Topology, worker: WorkerSpec, child: ChildSpec) -> None:
        scripts.load_all()
        self._topology = topology
        self._child, self._lease, self._runner = child, child.lease, child.runner
        self._names = names = Names(worker, topology.settings.weights, child.suspects_of)
        self._order = QueueOrder(names.ordered, names.weights, worker.sharing)
        self._share = EndingsShare(1 if child.runner.serial else topology.settings.concurrency)
        self._shards = Shards(len(topology.bases), names.all)
        self._sharded = len(topology.bases) > 1
        self._uploads = Uploads(topology, child.ring)
        self._permits = Permits(child.lease, worker.batching)
        self._limited: set[str] = set()
        # Redis would give a serial child no more of these, and asking for one is cheaper.
        limits = worker.limits.items() if child.runner.serial else ()
        self._singly = {queue for queue, own in limits if "max_running" in own}
        self._batching = worker.batching
        self._failures: Counter[object] = Counter()  # in a row: by shard, and for permits
        self._abandoned: list[object] = []
        self._connect()
        # A parked child can wait for one thing only, on one connection.
        self._parks = child.may_claim_in_wait and child.runner.serial and topology.mode != "cluster"
        if not self._parks:
            self._wake_ups.wait(0)  # subscribe before the first claim can ask for a wake-up
        self._has_just_listened = False
        # An examiner is never woken, and looks for suspects by itself.
        self._look_seconds = _RETRY_SECONDS if child.suspects_of else _SAFETY_SECONDS
        self._look_at = time.monotonic() + self._look_seconds
        self._new_until = time.monotonic() + 2
        self._tried_at = self._crowded_until = 0.0

    @property
    def delivered(self) -> bool:
        return not self._uploads.waiting and not any(shard.reports for shard in self._shards.all)

    @property
    def exhausted(self) -> bool:
        return all(s.promising <= self._limited for s in self._shards.all) and self.delivered

    def report(self, report: Report) -> None:
        if self._names.endings:
            self._share.note_report(report)
        if report.outcomes and not self._runner.serial and not self._topology.in_process:
            self._uploads.take_from(report)
        self._shards.all[layout.read_claim(report.claim)[0]].reports.append(report)

    def exchange(self, room: Room | None) -> Claimed | None:
        if (self._sharded or self._limited) and not self._has_just_listened:
            self._listen(0, ())  # more urgent work may have been announced meanwhile
        self._has_just_listened = False
        self._leave_crowd(None)
        if self._uploads.waiting:
            self._follow_uploads()
        if self._sharded and room:
            self._survey()
        batch, missed = None, set()
        while not batch and (visit := self._shards.next_visit(self._names_to_try(room))):
            shard, names = visit
            answer = self._ask(shard, self._wants(names, room) if room else [])
            if answer.reply is Reply.LIMITED and room:
                queue, answer = answer.queue, self._ask_with_permits(shard, answer.queue, room)
                if answer.reply is Reply.EMPTY and (shard.number, queue) in missed:
                    self._limited.add(queue)  # it has only suspects that do not fit here
                    self._look_at = min(self._look_at, time.monotonic() + _RETRY_SECONDS)
                missed.add((shard.number, queue))
            if answer.reply is Reply.CROWDED and not self._child.crowd.join(answer.crowd):
                self._crowded_until = time.monotonic() + _RETRY_SECONDS
            batch = answer.batch
        if self._permits.untold:
            self._note_call("permits", self._permits.tell(self._link))
        self._leave_crowd(batch)
        return batch

    def wait(self, room: Room | None, seconds: float, descriptors: Sequence[int]) -> Claimed | None:
        if not (room and self._parks and self.exhausted):
            self._listen(seconds, descriptors)
            return None
        doorbell = self._topology.bases[0] + keys.KEYS["doorbell"] + self._lease
        parking = Parking(doorbell, _SAFETY_SECONDS, descriptors)
        self.look_again()
        with suppress(Unparked):
            answer = self._ask(self._shards.all[0], self._wants(self._ranking(), room), parking)
            self._parks = self._topology.may_block
            return answer.batch
        return None

    def look_again(self) -> None:
        for shard in self._shards.all:
            shard.may_have(self._names.all)
        self._limited.clear()
        self._look_at = time.monotonic() + self._look_seconds

    def stop(self) -> None:
        self._uploads.stopping = True

    def reconnect(self) -> None:
        self._abandoned += [self._link, self._wake_ups]  # collecting them would close those numbers
        self._connect()

    def close(self) -> None:
        self._link.close()
        self._wake_ups.close()

    def _connect(self) -> None:
        channel = keys.channel(self._topology.settings.prefix, "wake", self._lease)
        self._link = Link(self._topology, patience=0)
        self._wake_ups = Subscription(self._topology, channel)

    def _listen(self, seconds: float, descriptors: Sequence[int]) -> None:
        retries = (shard.retry_at for shard in self._shards.all)
        until = min([self._look_at, *(moment for moment in retries if moment > self._tried_at)])
        seconds = min(seconds, _RETRY_SECONDS) if self._permits.untold else seconds
        seconds = min(seconds, until - time.monotonic())
        if self._parks:
            self._wake_ups.sleep(seconds, descriptors)
            return self.look_again()
        messages = self._wake_ups.wait(seconds, descriptors)
        self._has_just_listened = True
        if messages is None or time.monotonic() >= self._look_at:
            return self.look_again()
        for shard in messages:
            self._shards.all[int(shard)].may_have(self._names.all)
            self._limited.clear()
        return None

    def _follow_uploads(self) -> None:
        for report in self._uploads.collect():
            self._permits.free(report)
        if isinstance(error := self._uploads.error if self._uploads.waiting else None, Full):
            self._complain_of_room("uploads")
        else:
            self._note_call("uploads", error)

    def _survey(self) -> None:
        """Ask many shards at once. Visiting each for each queue in turn would take far too long."""
        now, takes = time.monotonic(), self._names.takes
        shards = [s for s in self._shards.all if s.unsurveyed and s.retry_at <= now]
        if len(shards) < 2:
            return  # a claim there tells as much
        inputs = {"lease": self._lease, "names": self._names.all, "takes": takes}
        answered = {shard.number: shard.answered for shard in shards}
        found = claiming.survey(self._link, answered, awake=takes == "suspects", **inputs)
        for shard, names in zip(shards, found, strict=True):
            if isinstance(names, StoreError):
                self._note_failure(shard, names)
            elif names is None:
                self._wait_for_lease(shard)
            else:
                shard.promising, shard.unsurveyed = names, False
                if not (names or shard.reports):  # so no other call will show that all is well
                    self._note_call(shard.number, None)

    def _leave_crowd(self, batch: Claimed | None) -> None:
        is_spare = self._child.crowd.size and not self._runner.companies()
        if is_spare and not (batch and any(one.company for one in batch.details.values())):
            self._child.crowd.leave()

    def _names_to_try(self, room: Room | None) -> Sequence[str]:
        self._tried_at = time.monotonic()
        if not room or self._shards.full or (self._uploads.waiting and self._uploads.is_behind):
            return ()  # more tasks would only pile up outcomes
        ranking = self._ranking()
        return [name for name in ranking if name not in self._limited] if self._limited else ranking

    def _ranking(self) -> Sequence[str]:
        endings, order = self._names.endings, self._order.order
        return self._share.order(endings.name, order) if endings else order

    def _wants(self, names: Sequence[str], room: Room) -> list[Want]:
        room, roster = room.at_most(self._order.max_batch), self._names.roster
        return [
            (name, 1 if name in self._singly else room.of(name))
            if name[0] != "*"
            else (name, room.usual, room.by_queue, list(self._limited))
            if roster and name == roster.name
            else (name, *room.at_most(self._share.room), ())
            for name in names
        ]

    def _ask_with_permits(self, shard: Shard, queue: str, room: Room) -> Exchanged:
        # A serial child would spend permits on tasks that it may only hand back.
        wanted = 1 if self._runner.serial else room.at_most(self._order.max_batch).of(queue)
        wanted = self._batching[queue].size if queue in self._batching else wanted
        try:
            granted, closed_ms = self._permits.take(self._link, queue, wanted)
            self._note_call("permits", None)
            if closed_ms >= _WORTH_CLOSING_MS:
                self._link.run(shard.number, "close", queue=queue, ms=closed_ms)
                return Exchanged(Reply.AGAIN)
        except StoreError as error:
            self._note_call("permits", error)
            granted, self._look_at = 0, time.monotonic() + _RETRY_SECONDS
        if not granted:
            self._limited.add(queue)
            return Exchanged(Reply.AGAIN)
        name = self._names.of(queue)
        want = (queue, granted) if name == queue else (queue, granted, name)
        answer = self._ask(shard, [want], permitted=queue)
        # If the reply was lost, the claim may have been made all the same.
        unsure = granted if answer.reply in (Reply.UNREACHABLE, Reply.REPEATED) else 0
        self._permits.use(queue, answer.batch, unsure)
        return answer

    def _ask(
        self,
        shard: Shard,
        wants: list[Want],
        parking: Parking | None = None,
        permitted: str | None = None,
    ) -> Exchanged:
        sent, unsent = reports.portion(shard.reports)
        wants = [] if unsent else wants  # nothing new while outcomes pile up
        inputs, started = self._inputs(shard, wants, unsent, permitted), time.monotonic()
        inputs["parked"] = parking and True
        try:
            answer = claiming.exchange(self._link, shard.number, sent, parking, inputs)
        except StoreError as error:
            self._note_failure(shard, error)
            return Exchanged(Reply.UNREACHABLE)
        if not parking:  # the quickest of late, since the others include Redis's own work
            seconds = time.monotonic() - started
            self.round_trip_seconds = min(seconds, 1.02 * self.round_trip_seconds or seconds)
        if answer.reply is Reply.FULL:
            self._shards.full.add(shard.number)
            shard.retry_at = time.monotonic() + _FULL_RETRY_SECONDS
            self._complain_of_room(shard.number)
        elif answer.reply is not Reply.REPEATED:
            self._note_call(shard.number, None)
            self._note_delivery(shard, sent, unsent)
            self._learn(shard, wants, answer)
        return answer

    def _inputs(
        self, shard: Shard, wants: list[Want], unsent: Sequence[Report], permitted: str | None
    ) -> dict[str, Any]:
        """For the next call of exchange.lua. Each costs Redis time, so those of None stay out."""
        companies, takes = self._runner.companies(), self._names.takes
        has_heard, shard.call = shard.answered == shard.call, shard.call + 1
        return {
            "lease": self._lease,
            "call": shard.call,
            "answered": shard.answered,
            "holding": None if has_heard else self._holding(shard, unsent),
            "wants": wants,
            "takes": None if takes == "all" else takes,
            "serial": self._runner.serial or None,
            "quick": self._runner.is_quick or None,
            "slept_on": self._names.all if shard.asleep else None,
            "batched": self._batching or None,
            "permitted": permitted,
            "stopping": self._uploads.stopping or None,
            "awake": takes == "suspects"
            or (permitted and permitted not in self._names.all)
            or None,
            "beside": len(companies) or None,
            "company": min(companies) if companies else None,
            "crowd": self._child.crowd.size,
            "crowded_out": time.monotonic() < self._crowded_until or None,
        }

    def _holding(self, shard: Shard, unsent: Sequence[Report]) -> dict[str, str]:
        """By the number of their claim, the entries of which Redis has no outcome yet."""
        held: dict[str, str] = defaultdict(str)
        waiting = [*unsent, *self._uploads.waiting]
        reported = ((one.claim, task_id) for one in waiting for task_id in one.ids())
        for claim, task_id in (*self._runner.holding(), *reported):
            number, name, _ = layout.read_claim(claim)
            if number == shard.number:
                held[name.rpartition("/")[2]] += f"\x01{task_id}"
        return held

    def _note_delivery(self, shard: Shard, sent: list[Report], unsent: list[Report]) -> None:
        for report in sent:
            self._permits.free(report)
        shard.reports = unsent
        self._shards.full.discard(shard.number)
        if sent and not any(one.reports for one in self._shards.all):
            self._runner.note_delivered()

    def _learn(self, shard: Shard, wants: list[Want], answer: Exchanged) -> None:
        if answer.reply is Reply.UNLEASED:
            return self._wait_for_lease(shard)
        shard.unsurveyed &= len(wants) < len(self._names.all)
        shard.answered = shard.call
        name = answer.queue and self._names.of(answer.queue)
        if self._sharded or answer.reply is Reply.EMPTY:
            # It now sleeps on every name that the script passed over.
            shard.promising.difference_update(takewhile(name.__ne__, (want[0] for want in wants)))
            shard.asleep |= bool(wants) and not self._sharded and self._names.takes != "suspects"
        if not answer.batch:
            return None
        if self._names.endings and name == self._names.endings.name:
            self._share.note_claim(answer.batch)
        else:
            self._order.note_claim(name, len(answer.batch.tickets))
        if shard.asleep:
            shard.asleep = False
            shard.promising.update(self._names.all)
        return None

    def _wait_for_lease(self, shard: Shard) -> None:
        # A new lease reaches the nodes one by one. Going ahead in some would upset priority.
        now = time.monotonic()
        for waiting in self._shards.all if now < self._new_until else [shard]:
            waiting.retry_at = now + _LEASE_RETRY_SECONDS

    def _note_failure(self, shard: Shard, error: StoreError) -> None:
        self._note_call(shard.number, error)
        shard.may_have(self._names.all)
        shard.retry_at = time.monotonic() + _RETRY_SECONDS

    def _note_call(self, source: object, error: StoreError | None) -> None:
        if error:
            self._failures[source] += 1
            if self._failures[source] > _QUIET_FAILURES:
                self._child.complain(Trouble.of(error))
        elif self._failures and self._failures.pop(source, 0) and not self._failures:
            self._child.complain(None)

    def _complain_of_room(self, source: object) -> None:
        self._failures[source] += 1
        message = (
            f"Redis at {self._topology.address} is full, and these tasks' results or errors "
            f"take more room than they free, so children record them slowly. {FULL_ADVICE}"
        )
        self._child.complain(Trouble("wait", message))
