"""Runs everything that is stored, one task at a time, with the clock pushed ahead.

`drain` calls it on the test's thread, and `adrain` on another. That one thread plays both parts of
a worker: it runs a child's session and runner, and a round of upkeep whenever nothing is ready. A
handler that waits for a result comes back in here, so that the other task runs meanwhile.
"""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from contextvars import Context, copy_context

from msgspec.structs import replace

from conqueue.conqueue import Conqueue
from conqueue.lib import codec, loops
from conqueue.lib.exceptions import ConfigError, ConqueueError, StoreError, TaskFailed
from conqueue.lib.names import holds_endings
from conqueue.lib.outcomes import Outcome, Report, id_in
from conqueue.lib.running import while_waiting
from conqueue.outbox.database import Row
from conqueue.outbox.relaying import Mover
from conqueue.outbox.rows import prefix_of
from conqueue.store.contract import ChildSpec, Claimed, SupervisorSpec, Trouble
from conqueue.worker.child import endings
from conqueue.worker.child.crowd import Crowd
from conqueue.worker.child.host import Host
from conqueue.worker.child.loop import child_lifetime
from conqueue.worker.child.serial import SerialRunner
from conqueue.worker.child.sizing import Recycling
from conqueue.worker.journal import Journal
from conqueue.worker.workload import Workload

_MAX_PUT_OFF = 200
_MAX_WAITING = 16


class _Endless(BaseException):
    """It must pass through the handlers that are waiting for a result."""


class Drain(Host):
    """Setting `stopping` ends it after the task that is running."""

    def __init__(
        self, app: Conqueue, *, max_added: int, allow_failure: bool, timeouts: bool
    ) -> None:
        workload = _whole_workload(app)
        if not workload.store.in_process:
            raise ConfigError(
                f"drain() would run delayed tasks early in {workload.store.title}. "
                "Call it inside `with conqueue.testing.in_memory(app):`."
            )
        super().__init__()
        stored = sum(s.queued + s.scheduled + s.waiting for s in workload.client.stats())
        self._app, self._workload = app, workload
        self._allow_failure, self._timeouts = allow_failure, timeouts
        self._guard = _Guard(stored + max_added)
        self._errors: dict[str, BaseException] = {}  # each task's last, in the order they came
        self._waiting = 0
        self._first_context = Context()

    def run(self, loop: loops.Loop) -> int:
        """Returns how many attempts ran."""
        failed_before = self._failed_ids()
        try:
            copy_context().run(self._run_as_a_child, loop)
        except _Endless as reason:
            raise ConqueueError(f"drain() would never end: {reason}.") from None
        if not self._allow_failure:
            self._raise_first_failure(self._failed_ids() - (failed_before - self._errors.keys()))
        return self._guard.attempts

    def note_error(self, task_id: str, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | _Endless):
            raise error
        self._errors.pop(task_id, None)
        self._errors[task_id] = error

    def _run_as_a_child(self, loop: loops.Loop) -> None:
        self._guard.allow(self._relay())
        with child_lifetime(self._workload, loop):
            while_waiting.set(self._run_for_a_waiting_task)
            self._first_context = copy_context()
            self._run_until(lambda: False)

    def _run_for_a_waiting_task(self, has_ended: Callable[[], bool]) -> None:
        """In a worker, another child would run the task whose result it wants."""
        if self._waiting >= _MAX_WAITING:
            raise _Endless(
                f"{_MAX_WAITING} tasks wait for other tasks' results, which would fill a worker; "
                "use depends_on"
            )
        self._waiting += 1
        try:
            self._first_context.copy().run(self._run_until, has_ended)
        finally:
            self._waiting -= 1

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        self._serve(workload := self._workload, is_done, is_first=not self._waiting)
        # Its tasks may have added others to a queue that nothing had named before.
        while not (self.stopping or is_done()) and _has_other_queues(workload):
            self._workload = workload = _whole_workload(self._app)
            self._serve(workload, is_done, is_first=False)

    def _serve(self, workload: Workload, is_done: Callable[[], bool], *, is_first: bool) -> None:
        with closing(_Worker(workload, self, is_first=is_first)) as worker:
            while not (self.stopping or is_done()) and self._skip_to_work(worker):
                self._guard.count_round()
                while not (self.stopping or is_done()) and (done := worker.run_one()):
                    self._guard.check(*done)

    def _skip_to_work(self, worker: "_Worker") -> bool:
        self._relay()
        return worker.skip_to_work(self._timeouts)

    def _relay(self) -> int:
        """Through the connections that the test has added with, so it need not have committed."""
        store, moved = self._workload.store, 0
        joined = self._workload.client._backend.outbox.of_a_test.get(prefix_of(store), ())
        for transaction in joined:
            mover = Mover(store, transaction.database(inside=True), self._note_refusal)
            while count := mover.move():
                moved += count
        return moved

    def _note_refusal(self, row: Row, reason: str) -> None:
        if not self._allow_failure:
            raise ConqueueError(f"drain() could not add task {row.task_id}: {reason}")

    def _failed_ids(self) -> set[str]:
        client = self._workload.client
        queues = [stats.name for stats in client.stats() if stats.failed]
        return {task_id for queue in queues for task_id in client.queue(queue).task_ids("failed")}

    def _raise_first_failure(self, failed: set[str]) -> None:
        if not failed:
            return
        # One that never ran has only lost a parent.
        first = next((task_id for task_id in self._errors if task_id in failed), min(failed))
        failure = TaskFailed(first, "failed", self._workload.client.handle(first).info().errors[-1])
        if len(failed) > 1:
            failure.add_note(f"{len(failed)} tasks failed in all.")
        failure.add_note("If the test expects that, call drain(app, allow_failure=True).")
        raise failure from self._errors.get(first)


class _Worker:
    """A worker with one child, which runs one task at a time and has no supervisor."""

    def __init__(self, workload: Workload, host: Host, *, is_first: bool) -> None:
        worker, spec = f"drain:{os.getpid()}:{os.urandom(4).hex()}", workload.spec(burst=True)
        spec = replace(
            spec,
            lease_seconds=3600,
            # Order is kept. The other limits only make tasks wait, and nothing here waits.
            limits={
                name: {"ordered": True} if queue.limits.get("ordered") else {}
                for name, queue in workload.settings.queues.items()
            },
            failed_ttl=spec.failed_ttl if is_first else None,  # it must not hide our own failures
        )
        self._lease = f"{worker}.1"
        self._runner = SerialRunner(workload, host, Journal(), Recycling(), batches=False)
        child = ChildSpec(
            lease=self._lease, runner=self._runner, crowd=Crowd(None), complain=_raise
        )
        self._session = workload.store.session(spec, child)
        quiet = logging.Logger(__name__, logging.CRITICAL)
        supervisor = SupervisorSpec(worker=worker, log=quiet, complain=lambda *_: None)
        self._upkeep = workload.store.upkeep(spec, supervisor)
        self._upkeep.grant(self._lease)

    def skip_to_work(self, timeouts: bool) -> bool:
        """False if there is none, now or later."""
        has_work, next_timer_ms, next_timeout_ms = self._upkeep.catch_up()
        if timeouts and next_timeout_ms is not None:
            next_timer_ms = min(
                next_timeout_ms, math.inf if next_timer_ms is None else next_timer_ms
            )
        if not has_work and next_timer_ms is not None:
            self._upkeep.catch_up(next_timer_ms, timeouts=timeouts)
        self._session.look_again()
        return has_work or next_timer_ms is not None

    def run_one(self) -> tuple[Claimed, Report] | None:
        if not (batch := self._session.exchange(self._runner.room())):
            return None
        self._runner.start(batch)
        self._session.report(report := self._runner.collect()[0])
        return batch, report

    def close(self) -> None:
        self._session.exchange(None)
        self._upkeep.release(self._lease)
        self._upkeep.sign_off()
        self._session.close()
        self._runner.close()


class _Guard:
    """Notices a drain that would never end."""

    def __init__(self, max_tasks: int) -> None:
        self.attempts = 0
        self._max_tasks = max_tasks
        self._put_off: Counter[str] = Counter()
        self._waits: Counter[str] = Counter()
        self._stuck_rounds = 0

    def allow(self, more_tasks: int) -> None:
        self._max_tasks += more_tasks

    def check(self, batch: Claimed, report: Report) -> None:
        self._stuck_rounds = 0
        if holds_endings(batch.queue):
            return endings.raise_unless_run(report)
        outcomes = {outcome.id: outcome for outcome in report.outcomes}
        for task_id in map(id_in, batch.tickets):
            self._check_task(outcomes.get(task_id) or Outcome(task_id, "succeed"))
        return None

    def _check_task(self, outcome: Outcome) -> None:
        task_id, verb, _, body = outcome
        self.attempts += 1
        self._put_off[task_id] += verb.startswith("later")
        task = f"task {task_id}"
        if verb == "unhandled":
            cause = codec.decode(body).get("cause")
            raise _Endless(
                f"{task} cannot run: {cause}" if cause else f"{task} has no handler in this app"
            )
        if self._put_off[task_id] > _MAX_PUT_OFF:
            raise _Endless(f"{task} has raised Later {_MAX_PUT_OFF} times")
        self._waits[task_id] += verb == "wait"
        if self._waits[task_id] > self._max_tasks:
            raise _Endless(f"{task} sleeps again and again; if it does stop, raise max_added")
        if len(self._put_off) > self._max_tasks:
            raise _Endless("tasks keep adding tasks; if they do stop, raise max_added")

    def count_round(self) -> None:
        self._stuck_rounds += 1
        if self._stuck_rounds > 1000:
            raise _Endless("tasks are ready, but cannot be claimed")


def _whole_workload(app: Conqueue) -> Workload:
    """With every handler, and every queue that the code names or the store has."""
    worker = app.worker()
    worker._adopt_handlers()
    worker._choose([*worker._workload().queues, *(queue.name for queue in app.client().queues())])
    return worker._workload()


def _has_other_queues(workload: Workload) -> bool:
    return any(queue.name not in workload.queues for queue in workload.client.queues())


def _raise(trouble: Trouble | None) -> None:
    if trouble:
        raise StoreError(trouble.message)
