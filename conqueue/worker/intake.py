"""A child's dealings with Redis: delivering outcomes, claiming batches, and waiting for more."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store import claiming, keys
from conqueue.store.claiming import Answer, Batch
from conqueue.store.link import Link
from conqueue.store.route import Parking, Unparked
from conqueue.store.subscription import Subscription
from conqueue.worker.permits import Permits
from conqueue.worker.plan import Plan
from conqueue.worker.priority import Priority
from conqueue.worker.runner import Runner
from conqueue.worker.shards import Shard, Shards

# An idle child is woken. It also looks this often, to notice a connection that went silent.
_SAFETY_SECONDS = 5
_RETRY_SECONDS = 0.25
_LEASE_RETRY_SECONDS = 0.01

Wants = list[tuple[str, int]]


class Intake:
    def __init__(self, plan: Plan, lease: str, runner: Runner, *, may_park: bool = False) -> None:
        self._queues = plan.queues
        self._lease = lease
        self._runner = runner
        self._link = Link(plan.topology, patience=0)
        self._permits = Permits(self._link, lease)
        self._priority = Priority(plan.queues, plan.settings.weights)
        channel = keys.channel(plan.settings.prefix, "wake", lease)
        self._wake_ups = Subscription(plan.topology, channel)
        self._shards = Shards(len(plan.topology.bases), plan.queues)
        self._sharded = len(plan.topology.bases) > 1
        # A parked child can wait for one thing only, on one connection. The others subscribe.
        self._parks = may_park and runner.serial and not self._sharded
        self._doorbell = plan.topology.bases[0] + keys.KEYS["doorbell"] + lease
        if not self._parks:
            self._wake_ups.wait(0)  # subscribe before the first claim can ask for a wake-up
        self._just_listened = False
        self._tried_at = 0.0
        self._new_until = time.monotonic() + 2
        self._limited: set[str] = set()  # the queues that had no permit, until the next wake-up
        # A suspect is next, and runs only in an idle child: since when, and when to ask again.
        self._suspect_since = math.inf
        self._suspect_look_at = 0.0
        self._look_at = time.monotonic() + _SAFETY_SECONDS

    @property
    def delivered(self) -> bool:
        return not any(shard.reports for shard in self._shards.all)

    @property
    def exhausted(self) -> bool:
        """Whether every queue was found empty or limited, and every outcome is recorded."""
        return all(s.promising <= self._limited and not s.reports for s in self._shards.all)

    def seconds_in_a_suspects_way(self) -> float:
        return time.monotonic() - self._suspect_since

    def look_everywhere(self) -> None:
        for shard in self._shards.all:
            shard.promising.update(self._queues)
        self._limited.clear()
        self._look_at = time.monotonic() + _SAFETY_SECONDS

    def exchange(self, room: Mapping[str, int]) -> Batch | None:
        """Deliver the runner's outcomes, and claim at most `room[queue]` tasks of one queue."""
        if (self._limited or self._sharded) and not self._just_listened:
            self.wait((), 0)  # more urgent work may have been announced meanwhile
        self._just_listened = False
        batch = None
        while not batch and (visit := self._shards.next_visit(self._order(room))):
            shard, queues = visit
            wants = self._wants(queues, room)
            answer = self._ask(shard, wants)
            if answer.word == "limited":
                # A serial child would spend permits on tasks that it may only hand back.
                wanted = 1 if self._runner.serial else dict(wants)[answer.queue]
                answer = self._ask_with_permits(shard, answer.queue, wanted)
            batch = answer.batch
        if self._permits.untold:
            self._permits.tell()
        return batch

    @property
    def can_park(self) -> bool:
        return self._parks and self.exhausted

    def park(self, room: Mapping[str, int], descriptors: Sequence[int]) -> Batch | None:
        """Wait with the next claim already sent, so that Redis makes it as soon as a task comes."""
        shard, parking = self._shards.all[0], Parking(self._doorbell, _SAFETY_SECONDS, descriptors)
        self.look_everywhere()
        with suppress(Unparked):
            return self._ask(shard, self._wants(self._priority.order, room), parking=parking).batch
        return None

    def report(self, report: Report) -> None:
        self._shards.all[report.shard].reports.append(report)

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        """Sleep until there may be something to do, or a descriptor is readable."""
        now = time.monotonic()
        retries = (self._suspect_look_at, *(shard.retry_at for shard in self._shards.all))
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
            self._shards.all[int(shard)].promising.update(self._queues)
            self._limited.clear()
        return None

    def close(self) -> None:
        self._link.close()
        self._wake_ups.close()

    def _order(self, room: Mapping[str, int]) -> Sequence[str]:
        self._tried_at = time.monotonic()
        if not room or (self._tried_at < self._suspect_look_at and not self._runner.idle):
            return ()
        return [queue for queue in self._priority.order if queue not in self._limited]

    def _wants(self, queues: Sequence[str], room: Mapping[str, int]) -> Wants:
        most = self._priority.max_batch
        return [(queue, min(room[queue], most or room[queue])) for queue in queues]

    def _ask_with_permits(self, shard: Shard, queue: str, wanted: int) -> Answer:
        self._parks = False  # it must hear of a permit also while it is busy with another queue
        try:
            granted = self._permits.take(queue, wanted)
        except StoreError:
            granted, self._look_at = 0, time.monotonic() + _RETRY_SECONDS
        if not granted:
            self._limited.add(queue)
            return Answer("denied")
        answer = self._ask(shard, [(queue, granted)], permitted=queue)
        # If the reply was lost, the claim may have been made all the same.
        unsure = granted if answer.word in ("unreachable", "repeated") else 0
        self._permits.use(
            queue, len(answer.batch.entries) if answer.batch else unsure, answer.batch
        )
        return answer

    def _ask(
        self,
        shard: Shard,
        wants: Wants,
        permitted: str | None = None,
        parking: Parking | None = None,
    ) -> Answer:
        shard.call += 1
        try:
            answer = claiming.exchange(
                self._link,
                shard.number,
                self._lease,
                shard.call,
                shard.reports,
                answered=shard.answered,
                holding=self._runner.holding(shard.number),
                wants=wants,
                permitted=permitted,
                parking=parking,
                parked=bool(parking),
                serial=self._runner.serial,
                idle=self._runner.idle,
                slept_on=self._queues if shard.asleep else (),
            )
        except StoreError:
            # The supervisor logs outages, once for the whole worker.
            shard.promising.update(self._queues)
            shard.retry_at = time.monotonic() + _RETRY_SECONDS
            return Answer("unreachable")
        # After "repeated" a reply was lost; the next call hands back what that one claimed.
        if answer.word != "repeated":
            self._learn(shard, wants, answer)
        return answer

    def _learn(self, shard: Shard, wants: Wants, answer: Answer) -> None:
        for report in shard.reports:
            self._permits.free(report)
        if shard.reports:
            shard.reports = []
            if self.delivered:
                self._runner.note_delivered()
        if answer.word == "unleased":
            # A new lease reaches the shards one by one. Going ahead in some would upset priority.
            now = time.monotonic()
            for waiting in self._shards.all if now < self._new_until else [shard]:
                waiting.retry_at = now + _LEASE_RETRY_SECONDS
            return
        shard.answered = shard.call
        if answer.word == "busy":
            now = time.monotonic()
            self._suspect_since = min(self._suspect_since, now)
            self._suspect_look_at = now + _RETRY_SECONDS
        elif wants:
            self._suspect_since = math.inf
        if self._sharded or answer.word == "empty":
            # It now sleeps on every queue that the script passed over.
            passed = takewhile(answer.queue.__ne__, (queue for queue, _ in wants))
            shard.promising.difference_update(passed)
            shard.asleep |= bool(wants) and not self._sharded
        if answer.batch:
            self._priority.note_claim(answer.queue, len(answer.batch.entries))
            if shard.asleep:
                shard.asleep = False
                shard.promising.update(self._queues)
