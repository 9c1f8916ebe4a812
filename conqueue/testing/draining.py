"""Runs everything that is stored, on the calling thread, with the clock pushed ahead."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from contextvars import Context, copy_context

from conqueue.lib import codec, layout, loops
from conqueue.lib.exceptions import ConfigError, ConqueueError, StoreError, TaskFailed
from conqueue.lib.outcomes import Report
from conqueue.lib.running import while_waiting
from conqueue.store.redis import upkeep as store_upkeep
from conqueue.store.redis.claiming import Batch
from conqueue.store.redis.connection.link import Link, raise_first
from conqueue.store.redis.upkeep import Release, Upkeep
from conqueue.worker.child import endings
from conqueue.worker.child.host import Host
from conqueue.worker.child.loop import child_lifetime
from conqueue.worker.child.recycling import Recycling
from conqueue.worker.child.serial import SerialRunner
from conqueue.worker.intake import Intake
from conqueue.worker.journal import Journal
from conqueue.worker.old_failures import OldFailures
from conqueue.worker.supervisor.troubles import Trouble
from conqueue.worker.workload import Workload

_MAX_PUT_OFF = 200
_MAX_WAITING = 16


class _Endless(BaseException):
    """It must pass through the handlers that are waiting for a result."""


class Drain(Host):
    """Setting `stopping` ends it after the task that is running."""

    def __init__(
        self, make_workload: Callable[[], Workload], *, max_added: int, allow_failure: bool
    ) -> None:
        workload = make_workload()
        if not workload.topology.in_process:
            raise ConfigError(
                f"drain() would run delayed tasks early in Redis at {workload.topology.address}. "
                "Call it inside `with conqueue.testing.in_memory(app):`."
            )
        super().__init__()
        stored = sum(s.queued + s.scheduled + s.waiting for s in workload.client.stats())
        self._workload, self._make_workload = workload, make_workload
        self._allow_failure = allow_failure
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
            self._workload = workload = self._make_workload()
            self._serve(workload, is_done, is_first=False)

    def _serve(self, workload: Workload, is_done: Callable[[], bool], *, is_first: bool) -> None:
        with closing(_Session(workload, self)) as session:
            if is_first:  # FAILED_TTL must not hide this drain's own failures
                session.delete_old_failures(OldFailures(self._workload))
            while not (self.stopping or is_done()) and session.skip_to_work():
                self._guard.count_round()
                while not (self.stopping or is_done()) and (done := session.run_one()):
                    self._guard.check(*done)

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


class _Session:
    """A worker with one child, which runs one task at a time and has no supervisor."""

    def __init__(self, workload: Workload, host: Host) -> None:
        self._worker = f"drain:{os.getpid()}:{os.urandom(4).hex()}"
        self._lease = f"{self._worker}.1"
        self._link = Link(workload.topology)
        self._runner = SerialRunner(workload, host, Journal(), Recycling(), batches=False)
        self._intake = Intake(workload, self._lease, self._runner, _raise_trouble)
        # Order is kept. The other limits only make tasks wait, and nothing here waits.
        limits = {
            name: '{"ordered": true}' if queue.limits.get("ordered") else "{}"
            for name, queue in workload.settings.queues.items()
        }
        self._inputs = {
            "worker": self._worker,
            "leases": [self._lease],
            "lease_ms": 3_600_000,
            "names": workload.names,
            "takes": workload.takes,
            "about": "",
            "scan": workload.roster and workload.roster.queues,
            "declare": workload.declaration() | {"limits": limits, "age_ms": 0},
        }

    def delete_old_failures(self, rounds: OldFailures) -> None:
        while rounds.is_in_first_round:
            if not self._upkeep(old_failures=rounds.inputs(0)).more_old_failures:
                rounds.note_done(0)

    def skip_to_work(self) -> bool:
        """False if there is none, now or later."""
        state = self._upkeep()
        if not state.work_left and state.next_timer_ms is not None:
            self._upkeep(skip_ms=state.next_timer_ms)
        self._intake.look_everywhere()
        return state.work_left or state.next_timer_ms is not None

    def run_one(self) -> tuple[Batch, Report] | None:
        if not (batch := self._intake.exchange(self._runner.room())):
            return None
        self._runner.start(batch)
        self._intake.report(report := self._runner.collect()[0])
        return batch, report

    def close(self) -> None:
        self._intake.exchange(None)
        releases = [Release(self._lease), Release(self._worker)]
        raise_first(self._link.run_many([store_upkeep.settling(0, [], releases)]))
        for closable in (self._intake, self._runner, self._link):
            closable.close()

    def _upkeep(self, **inputs: object) -> Upkeep:
        found = store_upkeep.run(self._link, {0: self._inputs | inputs})[0]
        if isinstance(found, StoreError):
            raise found
        self._inputs["declare"] = None
        return found


class _Guard:
    """Notices a drain that would never end."""

    def __init__(self, max_tasks: int) -> None:
        self.attempts = 0
        self._max_tasks = max_tasks
        self._put_off: Counter[bytes] = Counter()
        self._stuck_rounds = 0

    def check(self, batch: Batch, report: Report) -> None:
        self._stuck_rounds = 0
        if layout.holds_endings(batch.queue):
            return endings.raise_unless_run(report)
        self.attempts += 1
        entry = batch.entries[0]
        verb = report.outcomes[0].verb if report.outcomes else "succeed"
        self._put_off[entry] += verb.startswith("later")
        task = f"task {entry[1:].decode()}"
        if verb == "unhandled":
            cause = codec.decode(report.outcomes[0].body).get("cause")
            raise _Endless(
                f"{task} cannot run: {cause}" if cause else f"{task} has no handler in this app"
            )
        if self._put_off[entry] > _MAX_PUT_OFF:
            raise _Endless(f"{task} has raised Later {_MAX_PUT_OFF} times")
        if len(self._put_off) > self._max_tasks:
            raise _Endless("tasks keep adding tasks; if they do stop, raise max_added")
        return None

    def count_round(self) -> None:
        self._stuck_rounds += 1
        if self._stuck_rounds > 1000:
            raise _Endless("tasks are ready, but cannot be claimed")


def _has_other_queues(workload: Workload) -> bool:
    return any(queue.name not in workload.queues for queue in workload.client.queues())


def _raise_trouble(trouble: Trouble | None) -> None:
    if trouble:
        raise StoreError(trouble.message)
