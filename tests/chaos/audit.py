"""Holds a run's evidence against the product's promises."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from conqueue import BaseConfig
from tests.chaos.batches.audit import check_items
from tests.chaos.debounce.audit import DebounceAudit
from tests.chaos.durable.audit import DurableAudit
from tests.chaos.findings import Findings, Problem, describe_fault, describe_run
from tests.chaos.handlers import FATAL_VICES, MAX_RUNNING
from tests.chaos.outbox.audit import OutboxAudit
from tests.chaos.timeline import LEASE_SECONDS, Timeline

_LINES_SHOWN = 12


def audit(evidence):
    return _Audit(evidence).findings()


class _Audit:
    def __init__(self, evidence):
        self._evidence = evidence
        self._tasks, self._runs = evidence.tasks, evidence.runs
        self._timeline = Timeline(evidence)
        self._held = defaultdict(list)  # by id, the killed workers that had claimed the task
        for fault in evidence.faults:
            for task_id in fault.held:
                self._held[task_id].append(fault)
        self._found = Findings(faults=Counter(fault.kind for fault in self._timeline.faults))
        self._durable = DurableAudit(evidence, self._timeline, self._found)
        self._outbox = OutboxAudit(evidence, self._timeline, self._found)
        self._debounce = DebounceAudit(evidence, self._timeline, self._found)

    def findings(self):
        for number, task in self._tasks.items():
            self._check_ending(number, task)
            self._check_parents(number, task)
            if task.vice not in FATAL_VICES:
                self._check_repeats(number)
                self._check_recoveries(number, task)
        self._check_unknown_leftovers()
        self._check_leases()
        self._check_order()
        self._check_max_running()
        self._found.problems += [(Problem.WORKER, text) for text in self._evidence.worker_problems]
        self._found.problems += [(Problem.DAMAGE, text) for text in self._evidence.damage]
        self._count()
        self._durable.check()
        check_items(self._evidence, self._report, self._found.counts)
        self._debounce.check()
        self._outbox.check()
        return self._found

    def _check_ending(self, number, task):
        left = self._evidence.leftovers.get(task.id)
        if left and left.status != "failed":
            self._report(Problem.STUCK, number, f"is still {left.status}")
        elif left and task.vice not in FATAL_VICES:
            self._check_failure(number, task, left.error)
        elif not left and task.accepted and self._first_end(number) == math.inf:
            self._report(Problem.LOST, number, "never ran to its end, and is in no queue")

    def _check_failure(self, number, task, error):
        if any(map(self._has_failed, task.parents)):
            return
        runs, kills = self._runs.get(number, ()), self._held.get(task.id, ())
        real = self._timeline.count_real_faults(runs, kills)
        if real <= BaseConfig.CRASH_RETRIES:
            self._report(Problem.FAILED, number, f"failed after {real} real faults: {error}")

    def _check_parents(self, number, task):
        if task.parents and self._first_start(number) < max(map(self._first_end, task.parents)):
            self._report(Problem.ORDER, number, f"started before {task.parents} had all ended")

    def _check_repeats(self, number):
        for earlier, later in pairwise(self._runs.get(number, ())):
            if not self._timeline.explains_repeat(earlier, later, later.start):
                self._report(Problem.REPEAT, number, f"ran again at {self._time(later.start)}")

    def _check_recoveries(self, number, task):
        runs = self._runs.get(number, [])
        for earlier, later in pairwise(runs):
            self._check_recovery(number, self._causes(earlier, later), later)
        if runs and task.id in self._held:
            kills = [fault for fault in self._held[task.id] if fault.until < runs[0].start]
            self._check_recovery(number, kills, runs[0])

    def _check_recovery(self, number, causes, run):
        if not causes:
            return
        last = max(causes, key=lambda fault: fault.until)
        paused_at, deadline = self._timeline.recovery_window(last)
        seconds = run.start - paused_at
        self._found.longest_recovery = max(self._found.longest_recovery, seconds)
        if run.start > deadline:
            words = f"was hit by '{last.kind}' on {last.worker} at {self._time(last.at)}"
            words += f", and started {seconds:.1f} s after faults paused at {self._time(paused_at)}"
            self._report(Problem.RECOVERY, number, words)

    def _check_unknown_leftovers(self):
        known = {task.id for task in self._tasks.values()}.union(*self._durable.ids.values())
        known |= self._outbox.ids | self._debounce.ids
        for task_id, left in self._evidence.leftovers.items():
            if task_id not in known:
                kind = Problem.FAILED if left.status == "failed" else Problem.STUCK
                self._found.problems.append((kind, f"no add named {task_id}, which is {left}"))

    def _check_leases(self):
        """One silence costs a worker every child's lease in every shard, and counts once."""
        episodes = defaultdict(list)
        for lease in sorted(self._evidence.lost_leases, key=lambda lease: lease.at):
            if not self._timeline.explains_lost_lease(lease):
                own = episodes[lease.worker]
                if not own or lease.at > own[-1][0].at + LEASE_SECONDS:
                    own.append([])
                own[-1].append(lease)
        for worker, own in episodes.items():
            for first, *others in own:
                words = (
                    f"{worker} let {first.name} run out at {self._time(first.at)} in shard "
                    f"{first.shard}, and {len(others)} more"
                )
                faults = self._timeline.near(first.at - LEASE_SECONDS, first.at, [worker])
                self._found.problems.append((Problem.LEASE, self._with_lines(words, [], faults)))

    def _check_order(self):
        lines = defaultdict(list)
        for number, task in self._tasks.items():
            if task.queue == "ordered" and task.accepted and not self._has_failed(number):
                lines[task.key].append(number)
        for key, numbers in lines.items():
            for before, number in pairwise(numbers):
                if self._first_start(number) < self._first_end(before) < math.inf:
                    words = f"started before task {before} of its key {key} had ended"
                    self._report(Problem.ORDER, number, words)

    def _check_max_running(self):
        limited = [number for number, task in self._tasks.items() if task.queue == "limited"]
        runs = [(run, number) for number in limited for run in self._runs.get(number, ())]
        ends = []
        for run, number in sorted(runs, key=lambda pair: pair[0].start):
            if run.end and not self._timeline.hits(run):
                ends = [run.end, *(end for end in ends if end > run.start)]
                if len(ends) > MAX_RUNNING and not self._timeline.may_exceed_limits(run.start):
                    self._report(Problem.LIMIT, number, f"made {len(ends)} that ran at once")

    def _count(self):
        evidence, counts = self._evidence, self._found.counts
        accepted = [task for task in self._tasks.values() if task.accepted]
        counts["seconds"] = round(evidence.ended - evidence.began)
        counts["seconds with no CPU to spare"] = len(evidence.busy_seconds)
        counts["accepted"] = len(accepted)
        counts["refused or unsure"] = len(self._tasks) - len(accepted)
        counts["bad tasks"] = sum(task.vice is not None for task in accepted)
        counts["with a priority"] = sum(task.priority != 0 for task in accepted)
        counts["repeated"] = sum(len(own) - 1 for own in self._runs.values())

    def _causes(self, earlier, later):
        return [fault for fault in self._timeline.hits(earlier) if fault.at < later.start]

    def _first_start(self, number):
        return self._runs[number][0].start if number in self._runs else math.inf

    def _first_end(self, number):
        return min((run.end for run in self._runs.get(number, ()) if run.end), default=math.inf)

    def _has_failed(self, number):
        left = self._evidence.leftovers.get(self._tasks[number].id)
        return left is not None and left.status == "failed"

    def _report(self, kind, number, words):
        task, runs = self._tasks[number], self._runs.get(number, [])
        name = f"{task.vice} task" if task.vice else "task"
        words = (
            f"{name} {number} ({task.id} in {task.queue}, added at {self._time(task.at)}) {words}"
        )
        start, end = (runs[0].start, runs[-1].start) if runs else (task.at, task.at + LEASE_SECONDS)
        faults = self._timeline.near(start - 2, end + 2, {run.worker for run in runs})
        self._found.problems.append((kind, self._with_lines(words, runs, faults)))

    def _with_lines(self, words, runs, faults):
        began = self._evidence.began
        lines = [describe_run(run, began) for run in runs[:_LINES_SHOWN]]
        lines += [describe_fault(fault, began) for fault in faults[:_LINES_SHOWN]]
        return "\n      ".join([words, *lines])

    def _time(self, moment):
        return f"{moment - self._evidence.began:.2f}"
