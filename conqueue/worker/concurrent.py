"""Runs many tasks at once in pools, while the main thread claims, settles and keeps time."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from conqueue.lib.exceptions import TaskCancelled
from conqueue.lib.outcomes import Outcome, Report
from conqueue.store.claiming import Batch
from conqueue.worker.attempt import Attempt
from conqueue.worker.current import log
from conqueue.worker.journal import TIMEOUT_AT, Journal
from conqueue.worker.monitor import KILL_AFTER_NS, LONG_TASK_NS
from conqueue.worker.plan import Plan
from conqueue.worker.pools.base import Pool, Run
from conqueue.worker.pools.choosing import Pools
from conqueue.worker.signals import Bell
from conqueue.worker.sizing import MAX_BATCH, group_size
from conqueue.worker.wear import Wear

_LOOK_SECONDS = 0.05  # while a task is being stopped


class ConcurrentRunner:
    serial = False

    def __init__(
        self, plan: Plan, journal: Journal, wear: Wear, bell: Bell, *, replaceable: bool
    ) -> None:
        self._plan = plan
        self._journal = journal
        self._wear = wear
        self._bell = bell
        self._replaceable = replaceable
        self._pools = Pools(plan, self._finish, bell.ring, replaceable=replaceable)
        self._runs: set[Run] = set()
        # Pools append to this, and to the journal, from their own threads.
        self._finished: list[tuple[Run, Outcome | bytes]] = []
        self._lock = threading.Lock()
        self._journalled: Report | None = None
        self._group = MAX_BATCH
        self._alone = False
        self._stopped = False
        self._look_at = math.inf
        self._give_up_at = math.inf
        self.gave_up = False
        self.note_delivered()

    @property
    def idle(self) -> bool:
        return not self._runs

    @property
    def is_stuck(self) -> bool:
        return self._give_up_at < math.inf

    def room(self) -> Mapping[str, int]:
        free = min(self._plan.settings.concurrency - len(self._runs), self._group)
        if not free or (self._alone and self._runs):
            return {}
        return dict.fromkeys(self._plan.queues, free)

    def start(self, batch: Batch) -> None:
        ttl_ms = self._plan.usual_result_ttl_ms(batch.queue)
        heading, now = Report(batch.shard, batch.claim, ttl_ms), time.monotonic()
        by_pool: dict[Pool, list[Run]] = defaultdict(list)
        for index in range(len(batch.entries)):
            attempt = Attempt(self._plan, batch, index)
            refusal = Outcome(attempt.entry, "hand_back") if self._stopped else attempt.prepare()
            self._runs.add(run := Run(attempt, heading, now))
            self._alone = attempt.details.alone
            if refusal:
                self._record(run, refusal)
                self._bell.ring()
            elif attempt.definition:
                run.pool = self._pools.choose(attempt.definition)
                by_pool[run.pool].append(run)
                self._look_by(run.next_look(LONG_TASK_NS / 1e9))
        for pool, runs in by_pool.items():
            pool.start(runs)
        self._wear.count(len(batch.entries))

    def collect(self) -> list[Report]:
        self._bell.silence()
        with self._lock:
            finished, self._finished = self._finished, []
        reports: dict[int, Report] = {}
        for run, outcome in finished:
            self._runs.discard(run)
            if (report := reports.get(id(heading := run.heading))) is None:
                report = Report(heading.shard, heading.claim, heading.result_ttl_ms)
                reports[id(heading)] = report
            if isinstance(outcome, bytes):
                report.results.append(outcome)
            else:
                report.outcomes.append(outcome)
        if finished:
            self._wear.is_too_large()
            self._group = group_size(self._plan.settings.concurrency, finished[-1][0].seconds())
        if time.monotonic() >= self._look_at or (finished and self.is_stuck):
            self._keep_time()
        return list(reports.values())

    def note_delivered(self) -> None:
        with self._lock:
            self._journal.clear()
            self._journalled = None
            for run, outcome in self._finished:
                self._write(run, outcome)
            self._journal.publish()

    def holding(self, shard: int) -> Mapping[str, str]:
        held: dict[str, str] = defaultdict(str)
        for run in self._runs:
            if run.heading.shard == shard:
                held[str(run.heading.claim)] += run.attempt.entry.decode()
        return held

    def seconds_to_next_look(self) -> float:
        return self._look_at - time.monotonic()

    def stop(self) -> None:
        self._stopped = True

    def abandon(self) -> None:
        """Nothing to do: the child's loop is free to end while tasks run."""

    def interrupt(self) -> None:
        self._look_at = 0
        self._bell.ring()
        blocker = self._pools.holder_of_this_thread()
        reason = blocker and self._reason_to_stop(blocker, time.monotonic())
        if blocker and reason and not blocker.stop_reason:
            blocker.note_stop(reason)
            raise reason
        if not reason:
            self._reassure_supervisor(time.monotonic() + _LOOK_SECONDS)

    def close(self) -> None:
        self._pools.close()

    def _finish(self, run: Run, value: object, error: BaseException | None) -> None:
        """Called by a pool, on its own thread."""
        attempt = run.attempt
        outcome = attempt.succeeded(value) if error is None else attempt.failed(error)
        self._record(run, attempt.as_line(outcome, run.heading.result_ttl_ms) or outcome)

    def _record(self, run: Run, outcome: Outcome | bytes) -> None:
        with self._lock:
            if not run.done:
                run.done = True
                self._finished.append((run, outcome))
                self._write(run, outcome)

    def _write(self, run: Run, outcome: Outcome | bytes) -> None:
        if self._journalled is not run.heading:
            if not self._journal.write_heading(run.heading, run.attempt.batch.queue):
                return
            self._journalled = run.heading
        if isinstance(outcome, bytes):
            self._journal.write_line(outcome)
        else:
            self._journal.write_outcome(outcome)

    def _keep_time(self) -> None:
        """Stop the tasks that are overdue or cancelled, and leave if one cannot be stopped."""
        now, self._look_at = time.monotonic(), math.inf
        self._journal.words[TIMEOUT_AT] = 0
        self._pools.catch_up()
        running = [run for run in self._runs if not run.done]
        for run in running:
            self._check(run, now)
        stuck = [run for run in running if run.is_stuck(now, KILL_AFTER_NS / 1e9)]
        if stuck and self._replaceable:
            self._prepare_to_leave(stuck, running, now)
        else:
            self._give_up_at = math.inf

    def _check(self, run: Run, now: float) -> None:
        reason = None if run.stop_reason else self._reason_to_stop(run, now)
        # While another task blocks its pool, this one can neither progress nor be stopped.
        if reason and run.pool.blocker() in (None, run):
            run.note_stop(reason)
            run.stoppable = run.pool.stop(run)
        if reason or run.stop_reason:
            return self._look_by(now + _LOOK_SECONDS)
        period = LONG_TASK_NS / 1e9
        if now >= run.next_look(period):
            run.mentions += 1
            log.warning("%s has been running for %d minutes", run.attempt, 5 * run.mentions)
        return self._look_by(run.next_look(period))

    def _reason_to_stop(self, run: Run, now: float) -> BaseException | None:
        if self._journal.is_cancelled(run.heading.claim, run.attempt.entry):
            return TaskCancelled()
        return run.attempt.timeout_error() if now >= run.deadline else None

    def _prepare_to_leave(self, stuck: list[Run], running: list[Run], now: float) -> None:
        if self._give_up_at == math.inf:
            self._give_up_at = now + self._plan.settings.shutdown_grace
            log.warning("%s cannot be stopped, so its child will be replaced", stuck[0].attempt)
        can_finish = [r for r in running if r not in stuck and r.pool.blocker() not in stuck]
        if not can_finish or now >= self._give_up_at:
            # The supervisor settles these once the process is dead, and hands back the others.
            for run in stuck:
                self._finish(run, None, run.stop_reason)
            self._journal.words[TIMEOUT_AT] = 0
            self.gave_up = True

    def _look_by(self, moment: float) -> None:
        if moment < self._look_at:
            self._look_at = moment
            self._reassure_supervisor(moment)

    def _reassure_supervisor(self, moment: float) -> None:
        """If Python stops running, as when C code keeps the GIL, the supervisor kills us."""
        watched = any(run.deadline < math.inf or run.stop_reason for run in tuple(self._runs))
        self._journal.words[TIMEOUT_AT] = int((moment + _LOOK_SECONDS) * 1e9) if watched else 0
