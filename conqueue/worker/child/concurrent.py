"""Runs many tasks at once in pools, while the main thread claims, settles and keeps time.

The child's loop calls it on the main thread, as do the signal handlers. Only `_finish`, and the
`_end` and `_record` that follow it, run on the pools' threads; they share state under `_lock`.
"""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextvars import copy_context

from conqueue.lib.exceptions import TaskInterrupted
from conqueue.lib.outcomes import Outcome, Report, id_in
from conqueue.store.contract import Claimed, Room
from conqueue.worker import libraries
from conqueue.worker.child.attempt import FIRST_ATTEMPT, Attempt
from conqueue.worker.child.batches.calls import Calls
from conqueue.worker.child.batches.items import BatchCall
from conqueue.worker.child.current import store_field
from conqueue.worker.child.failure_hooks import FailureHooks
from conqueue.worker.child.host import Host
from conqueue.worker.child.pools.base import Pool, Run
from conqueue.worker.child.pools.choosing import Pools
from conqueue.worker.child.sizing import MAX_BATCH, QUICK_SECONDS, Recycling, slots_per_claim
from conqueue.worker.journal import GRACE_IS_OVER, TIMEOUT_AT, Journal
from conqueue.worker.logs.defaults import log
from conqueue.worker.signals import Bell
from conqueue.worker.workload import Workload

_LOOK_SECONDS = 0.05  # while a task is being stopped
_HINDRANCE = b"its child's other tasks to end, since only the end of that process can stop it"


class ConcurrentRunner:
    serial = is_quick = False

    def __init__(
        self,
        workload: Workload,
        host: Host,
        journal: Journal,
        recycling: Recycling,
        bell: Bell,
        *,
        replaceable: bool,
    ) -> None:
        self._workload = workload
        self._host = host
        self._journal = journal
        self._recycling = recycling
        self._bell = bell
        self._replaceable = replaceable
        self.loop = self._pools = Pools(workload, self._finish, bell.ring, replaceable=replaceable)
        self._failure_hooks = FailureHooks(self._record, bell.ring)
        self._runs: set[Run] = set()
        self._suspects: dict[Run, int] = {}
        self._hung: list[Run] = []
        # Pools append to this, and to the journal, from their own threads.
        self._finished: list[tuple[Run, Outcome | bytes]] = []
        self._called: deque[tuple[Run, BatchCall, object, BaseException | None]] = deque()
        self._in_hooks: dict[Run, Outcome] = {}
        self._lock = threading.Lock()
        self._journalled: Report | None = None
        self._most_at_once = MAX_BATCH
        self._look_at = math.inf
        self.note_delivered()

    @property
    def idle(self) -> bool:
        return not self._runs

    @property
    def has_hung_threads(self) -> bool:
        return bool(self._hung) or self._failure_hooks.any_hung

    @property
    def is_stuck(self) -> bool:
        if not self._hung:
            return False
        return any(run.pool.blocker() is run for run in self._hung) or not self._can_finish()

    def room(self, round_trip_seconds: float) -> Room | None:
        free = self._workload.settings.concurrency - len(self._runs)
        if self._suspects and self._replaceable:
            free = min(free, min(self._suspects.values()) - len(self._runs))
        return Room(min(free, self._most_at_once), {}) if free > 0 else None

    def companies(self) -> Collection[int]:
        return [company for run, company in self._suspects.items() for _ in _ids_of(run)]

    def start(self, batch: Claimed) -> None:
        ttl_ms = self._workload.usual_result_ttl_ms(batch.queue)
        heading, now = Report(batch.claim, batch.queue, ttl_ms), time.monotonic()
        if batch.queue in self._workload.batching:
            company = min(filter(None, (one.company for one in batch.details.values())), default=0)
            return self._go_on(Calls(self._workload, self._host, batch, heading), heading, company)
        by_pool: dict[Pool, list[Run]] = defaultdict(list)
        first = (batch.claim, batch.queue, id_in(batch.tickets[0]))
        self._journal.write_running(len(self._runs) + len(batch.tickets), first)
        for index in range(len(batch.tickets)):
            details, context = batch.details.get(index, FIRST_ATTEMPT), copy_context()
            attempt = Attempt(self._workload, self._host, batch, index, details)
            is_late = self._host.stopping
            refusal = Outcome(attempt.id, "hand_back") if is_late else context.run(attempt.prepare)
            self._runs.add(run := Run(attempt, heading, context, now))
            if details.company:
                self._suspects[run] = details.company
            if refusal:
                self._end(run, refusal)
                self._bell.ring()
            else:
                run.pool = self._pools.choose(attempt.recipe.is_async)
                by_pool[run.pool].append(run)
                self._look_by(run.next_look())
        for pool, runs in by_pool.items():
            pool.start(runs)
        return self._recycling.count(len(batch.tickets))

    def collect(self) -> list[Report]:
        self._bell.silence()
        self._pools.check()
        while self._called:
            self._note_call(*self._called.popleft())
        self._failure_hooks.advance()
        with self._lock:
            finished, self._finished = self._finished, []
        reports: dict[int, Report] = {}
        for run, outcome in finished:
            self._runs.discard(run)
            if self._suspects:
                self._suspects.pop(run, None)
            if (report := reports.get(id(heading := run.heading))) is None:
                report = reports[id(heading)] = heading.with_only([], [])
            if isinstance(outcome, bytes):
                report.results.append(outcome)
            else:
                report.outcomes.append(outcome)
            if run.ran_ns and (function := run.attempt.recipe.name):
                report.note_time(function, 1, run.ran_ns)
        if finished:
            self._note_running()
            self._recycling.is_too_large()
            self.is_quick = time.monotonic() - finished[-1][0].started_at <= QUICK_SECONDS
            concurrency = self._workload.settings.concurrency
            self._most_at_once = MAX_BATCH if self.is_quick else slots_per_claim(concurrency)
        is_due = time.monotonic() >= self._look_at or self._journal.words[GRACE_IS_OVER]
        if is_due or (finished and self._hung):
            self._keep_time()
        return list(reports.values())

    def note_delivered(self) -> None:
        with self._lock:
            self._journal.clear()
            self._journalled = None
            for run, outcome in (*self._finished, *self._in_hooks.items()):
                self._write(run, outcome)
            self._journal.publish()

    def holding(self) -> Iterable[tuple[str, str]]:
        return [(run.heading.claim, task_id) for run in self._runs for task_id in _ids_of(run)]

    def seconds_to_next_look(self) -> float:
        return min(self._look_at, self._failure_hooks.look_at) - time.monotonic()

    def leave(self) -> bool:
        if self._can_finish():
            return False
        # The supervisor settles these once the process is dead, and hands back the others.
        for run in self._hung:
            if isinstance(call := run.attempt, BatchCall):
                run.done = True
                self._record_all(run, run.context.copy().run(call.calls.given_up, call))
            else:
                self._record(run, run.context.copy().run(run.attempt.given_up))
        self._journal.words[TIMEOUT_AT] = 0
        return True

    def stop(self) -> None:
        """Nothing to do: a task starts only through `start`."""

    def interrupt(self) -> None:
        self._look_at = 0
        self._bell.ring()
        blocker = self._pools.holder_of_this_thread()
        reason = blocker and self._reason_to_stop(blocker, time.monotonic())
        if blocker and reason and not blocker.stop_reason:
            blocker.note_stop(reason)
            blocker.attempt.interrupt_offshoots()
            raise reason
        if not reason:
            self._reassure_supervisor(time.monotonic() + _LOOK_SECONDS)

    def close(self) -> None:
        self._pools.close()
        self._failure_hooks.close()
        if self._hung and self._replaceable:
            libraries.cancel_queries([thread.ident or 0 for thread in threading.enumerate()])

    def _finish(self, run: Run, value: object, error: BaseException | None) -> None:
        """Called by a pool, on its own thread."""
        if run.done:
            return None  # it was given up on
        if run.began_ns:
            run.ran_ns = time.monotonic_ns() - run.began_ns
        attempt = run.attempt
        if isinstance(attempt, BatchCall):
            run.done = True
            return self._called.append((run, attempt, value, error))
        outcome = attempt.succeeded(value, run.heading) if error is None else attempt.failed(error)
        return self._record(run, outcome) if isinstance(outcome, bytes) else self._end(run, outcome)

    def _note_call(
        self, run: Run, call: BatchCall, value: object, error: BaseException | None
    ) -> None:
        run.context.copy().run(call.calls.finish, call, value, error)
        self._runs.discard(run)
        self._go_on(call.calls, run.heading, self._suspects.pop(run, 0), run)

    def _go_on(self, calls: Calls, heading: Report, company: int, last: Run | None = None) -> None:
        """Record what a batch handler's items have come to, and start its next call, if any."""
        following, now = calls.next_call(), time.monotonic()
        lines, endings = calls.collect()
        if last:
            self._record_all(last, lines)
        for attempt, outcome, context in endings:
            self._runs.add(run := Run(attempt, heading, context, now))
            self._end(run, outcome)
        if endings:
            self._bell.ring()
        if following:
            self._runs.add(run := Run(following[0], heading, following[1], now))
            self._note_running()
            if company:
                self._suspects[run] = company
            run.pool = self._pools.choose(run.attempt.recipe.is_async)
            self._look_by(run.next_look())
            run.pool.start([run])
            self._recycling.count(1)

    def _note_running(self) -> None:
        alone = None
        if len(self._runs) == 1:
            [run] = self._runs
            if len(ids := _ids_of(run)) == 1:
                alone = (run.heading.claim, run.heading.queue, ids[0])
        self._journal.write_running(len(self._runs), alone)

    def _record_all(self, run: Run, outcomes: Iterable[Outcome | bytes]) -> None:
        with self._lock:
            for outcome in outcomes:
                self._finished.append((run, outcome))
                self._write(run, outcome)

    def _end(self, run: Run, outcome: Outcome) -> None:
        if not run.attempt.failure_hooks:
            return self._record(run, outcome)
        with self._lock:
            # If the process ends meanwhile, the hooks get one more try, and the handler none.
            run.in_hooks, self._in_hooks[run] = True, outcome._replace(verb="condemn")
            self._write(run, self._in_hooks[run])
        return self._failure_hooks.add(run, outcome)

    def _record(self, run: Run, outcome: Outcome | bytes) -> None:
        with self._lock:
            if not run.done:
                run.done = True
                if run.in_hooks:
                    del self._in_hooks[run]
                self._finished.append((run, outcome))
                self._write(run, outcome)

    def _write(self, run: Run, outcome: Outcome | bytes) -> None:
        if self._journalled is not run.heading:
            if not self._journal.write_heading(run.heading):
                return
            self._journalled = run.heading
        if isinstance(outcome, bytes):
            self._journal.write_line(outcome)
        else:
            self._journal.write_outcome(outcome)

    def _keep_time(self) -> None:
        """Stop the tasks that are overdue or cancelled, and note those that cannot be stopped."""
        now, self._look_at = time.monotonic(), math.inf
        self._journal.words[TIMEOUT_AT] = 0
        self._pools.catch_up()
        unfinished = [run for run in self._runs if not run.done and not run.in_hooks]
        for run in unfinished:
            self._check(run, now)
        if self._replaceable or self._journal.words[GRACE_IS_OVER]:
            self._hung = [run for run in unfinished if run.is_stuck(now)]
            for run in self._hung:
                self._mention_hang(run)

    def _check(self, run: Run, now: float) -> None:
        reason = None if run.stop_reason else self._reason_to_stop(run, now)
        # While another task blocks its pool, this one can neither progress nor be stopped.
        if reason and run.pool.blocker() in (None, run):
            run.note_stop(reason)
            run.stoppable = run.pool.stop(run)
            if run.stoppable:  # a thread would go on as if its program had failed
                run.attempt.interrupt_offshoots()
            elif not self._replaceable and not isinstance(reason, TaskInterrupted):
                log.warning("%s cannot be stopped, since it runs on a thread", run.attempt)
        if reason or run.stop_reason:
            return self._look_by(now + _LOOK_SECONDS)
        if now >= run.next_look():
            run.mentions += 1
            log.warning("%s has been running for %d minutes", run.attempt, 5 * run.mentions)
        return self._look_by(run.next_look())

    def _reason_to_stop(self, run: Run, now: float) -> BaseException | None:
        return run.attempt.reason_to_stop(self._journal, is_overdue=now >= run.deadline)

    def _mention_hang(self, run: Run) -> None:
        was_hung, run.hung = run.hung, True
        if not was_hung and not self._journal.words[GRACE_IS_OVER]:
            log.warning("%s cannot be stopped, so its child will be replaced", run.attempt)
            store_field(run.attempt.task(), "hindrance", _HINDRANCE)

    def _can_finish(self) -> bool:
        """Whether any task can still come to an outcome in this process."""
        if not self._hung:
            return bool(self._runs)
        blocked = {run.pool for run in self._hung if run.pool.blocker() is run}
        return any(
            run.done or run.in_hooks or not (run.hung or run.pool in blocked) for run in self._runs
        )

    def _look_by(self, moment: float) -> None:
        if moment < self._look_at:
            self._look_at = moment
            self._reassure_supervisor(moment)

    def _reassure_supervisor(self, moment: float) -> None:
        """If Python stops running, as when C code keeps the GIL, the supervisor kills us."""
        watched = not self._journal.words[GRACE_IS_OVER] and any(
            run.deadline < math.inf or run.stop_reason for run in tuple(self._runs)
        )
        self._journal.words[TIMEOUT_AT] = int((moment + _LOOK_SECONDS) * 1e9) if watched else 0


def _ids_of(run: Run) -> list[str]:
    """Of the tasks that wait for it."""
    return run.attempt.calls.unsettled if isinstance(run.attempt, BatchCall) else [run.attempt.id]
