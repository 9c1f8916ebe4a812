"""Makes a child's and a supervisor's calls by hand, one at a time, through the store's contract."""

import logging
from itertools import count

import pytest
from msgspec.structs import replace

from conqueue import StoreError
from conqueue.lib import codec
from conqueue.lib.options import read_options
from conqueue.lib.outcomes import Outcome, Report, describe_error, id_in, line_end
from conqueue.lib.payloads import DATA
from conqueue.lib.steps import Step
from conqueue.store.contract import ChildSpec, Room, SupervisorSpec, WorkerSpec
from conqueue.store.records import TaskRecord

ERROR = describe_error("ValueError", "it broke")
DEATH = describe_error("ProcessDied", "killed")
TTL_MS = 60_000
ALL = slice(None)
large = pytest.mark.usefixtures("quick_store")  # for tests of many thousands of calls


def store_of(app):
    return app._backend.store


class FakeRunner:
    """The contract's Claimant. It runs nothing."""

    is_quick = True

    def __init__(self, serial):
        self.serial = serial
        self.held = set()
        self.suspects = []
        self.deliveries = 0

    def companies(self):
        return self.suspects

    def holding(self):
        return self.held

    def note_delivered(self):
        self.deliveries += 1


class FakeCrowd:
    def __init__(self):
        self.size = None
        self.has_room = True
        self.asked_for = []

    def join(self, size):
        self.asked_for.append(size)
        self.size = size if self.has_room else None
        return self.has_room

    def leave(self):
        self.size = None


class Child:
    """A Session. That hides the store's errors, so all but `ask` and `offer` check for them."""

    def __init__(self, store, spec, lease, *, serial=True, **child_spec):
        self.lease = lease
        self.runner, self.crowd, self.complaints = FakeRunner(serial), FakeCrowd(), []
        parts = {"runner": self.runner, "crowd": self.crowd, "complain": self.complaints.append}
        self.session = store.session(spec, ChildSpec(lease=lease, **parts, **child_spec))

    def ask(self, count=1):
        """One exchange, with room for that many tasks."""
        if batch := self.session.exchange(Room(count, {})):
            self.runner.held.update((batch.claim, task_id) for task_id in ids(batch))
        return batch

    def offer(self, *reports):
        """One exchange, with no room. Returns whether the store has every outcome."""
        for report in reports:
            self.runner.held -= {(report.claim, task_id) for task_id in report.ids()}
            self.session.report(report)
        self.session.exchange(None)
        return self.session.delivered

    def claim(self, count=1):
        """None means that no queue has a task for it."""
        self.session.look_again()
        batch = self.ask(count)
        assert batch or self.session.exhausted, "the store did not answer the claim"
        return batch

    def deliver(self, report):
        assert self.offer(report), "the store did not take the outcomes"

    def settle(self, batch, verb, ms=0, body=ERROR, only=ALL):
        self.deliver(outcomes(batch, verb, ms, body, only))

    def succeed(self, batch, result=None, only=ALL, ttl_ms=TTL_MS):
        self.deliver(successes(batch, result, only, ttl_ms))


class Driver(Child):
    """A worker: an Upkeep, and a child whose methods it has. `spec` is for its WorkerSpec."""

    def __init__(
        self, app, lease, queues=("jobs",), *, serial=True, burst=True, started=True, **spec
    ):
        self.store = store_of(app)
        self.worker, _, first = lease.rpartition(".")
        self.spec = WorkerSpec(queues=tuple(queues), **{"lease_seconds": 60} | spec)
        self.about = ""
        self.troubles = {}  # the supervisor's, by source
        self._numbers = count(int(first))
        self._burst = burst
        self._start(serial)
        if started:
            self.catch_up()

    def catch_up(self, skip_ms=0, *, timeouts=False):
        outlook = self.upkeep.catch_up(skip_ms, timeouts=timeouts)
        for trouble in self.troubles.values():
            if isinstance(trouble, StoreError):
                raise trouble
        return outlook

    def finish_chores(self, skip_ms=0):
        while self.catch_up(skip_ms).next_timer_ms == 0:
            pass

    def steps(self, batch, index=0):
        return self.store.steps(batch.claim, ids(batch)[index], batch.queue)

    def sibling(self, **options):
        """Another child of this worker."""
        self._siblings.append(child := Child(self.store, self.spec, self._grant(), **options))
        self.catch_up()
        return child

    def settle_as_supervisor(self, report, lease=None):
        self.upkeep.settle(lease or self.lease, [report])
        self.catch_up()

    def replace_child(self, death=None, *, serial=None):
        """End the child's lease, and go on with a new child."""
        self.session.close()
        self.upkeep.release(self.lease, death)
        self._start_child(self.runner.serial if serial is None else serial)
        self.catch_up()

    def reap(self, dead, harness):
        """Beat as if the other's lease had run out, long after any outage."""
        self.catch_up()
        harness.expire_lease(dead.lease)
        self.catch_up()

    def restart(self, **changes):
        self.leave()
        self.spec = replace(self.spec, **changes)
        self._start(self.runner.serial)
        self.catch_up()

    def limit(self, **limits):
        """Restart with these limits for the queue "jobs"."""
        self.restart(limits={"jobs": limits} if limits else {})

    def leave(self):
        for child in (self, *self._siblings):
            child.session.close()
            self.upkeep.release(child.lease)
        self.upkeep.sign_off()

    def _start(self, serial):
        supervisor = SupervisorSpec(
            worker=self.worker,
            log=logging.getLogger("driver"),
            complain=self.troubles.__setitem__,
            describe=lambda pids: self.about,
            burst=self._burst,
        )
        self.upkeep = self.store.upkeep(self.spec, supervisor)
        self._siblings = []
        self._start_child(serial)

    def _start_child(self, serial):
        spec = replace(self.spec, has_ended_hook=False)  # endings are left to `Hooked.hooks`
        Child.__init__(self, self.store, spec, self._grant(), serial=serial)

    def _grant(self):
        self.upkeep.grant(lease := f"{self.worker}.{next(self._numbers)}")
        return lease


class Hooked(Driver):
    """A worker with a task_ended hook. Its second child, `hooks`, takes the endings."""

    def __init__(self, app, lease, **options):
        super().__init__(app, lease, has_ended_hook=True, **options)
        self._queue = app.client().queue("jobs")

    def claim_endings(self, count=1000):
        """A session cannot be asked for endings alone, but a pause holds back only tasks."""
        if self._queue.stats().paused:
            return self.hooks.claim(count)
        self._queue.pause()
        try:
            return self.hooks.claim(count)
        finally:
            self._queue.resume()

    def endings(self):
        infos = []
        while batch := self.claim_endings():
            infos += map(self.store.read_ending, payloads(batch))
            self.hooks.succeed(batch, ttl_ms=0)
        return infos

    def statuses(self):
        return [(info.id, info.status) for info in self.endings()]

    def _start(self, serial):
        super()._start(serial)
        self.hooks = self.sibling()


def successes(batch, result=None, only=ALL, ttl_ms=TTL_MS):
    tasks = [*zip(batch.tickets, batch.kinds, batch.payloads, strict=True)][only]
    lines = [
        ticket + codec.dump(result) + line_end(TaskRecord(kind=kind, payload=payload).function)
        for ticket, kind, payload in tasks
    ]
    return Report(batch.claim, batch.queue, ttl_ms, lines)


def outcomes(batch, verb, ms=0, body=ERROR, only=ALL):
    own = [
        Outcome(id_in(ticket), verb, ms, ticket + body if verb == "succeed" else body)
        for ticket in batch.tickets[only]
    ]
    return Report(batch.claim, batch.queue, TTL_MS, [], own)


def spawn(steps, step_id, seed, **options):
    """Adds a child to the queue "jobs", and returns its step."""
    options = read_options(options)
    step = Step(step_id, "waiting", child=steps.child_id(seed, options))
    steps.spawn(step, "jobs", DATA, b"null", options)
    return step


def ids(batch):
    return list(map(id_in, batch.tickets))


def payloads(batch):
    return list(map(codec.decode, batch.payloads))
