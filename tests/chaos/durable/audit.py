"""Holds the durable tasks' notes against the promises: a saved step never runs again, and a
waiting task is never forgotten. What faults excuse is in timeline.py.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from conqueue import BaseConfig
from tests.chaos.durable.calls import IN_A_STEP
from tests.chaos.durable.handlers import CHILD_STEP, PAGES
from tests.chaos.evidence import Act
from tests.chaos.findings import Problem, describe_fault, describe_noted_run

_LINES_SHOWN = 20
# From a handler's leaving until its wait is stored, on the longest link.
_LEAVING_SECONDS = 0.05


class DurableAudit:
    """`ids` has, by name, every id that an add, a spawn or a run gave for that task."""

    def __init__(self, evidence, timeline, found):
        self._evidence, self._timeline, self._found = evidence, timeline, found
        self._runs = evidence.durable_runs
        self._notes = defaultdict(list)  # by task and act: each run and note, in order of time
        self.ids = defaultdict(set)
        self._accepted = {name for name, task in evidence.durable.items() if task.accepted}
        for name, task in evidence.durable.items():
            self.ids[name] |= {task.id} - {None}
        for name, runs in self._runs.items():
            self.ids[name] |= {run.id for run in runs}
            self._accepted.add(name)
            notes = [(run, note) for run in runs for note in run.notes]
            for run, note in sorted(notes, key=lambda pair: pair[1].at):
                self._notes[name, note.act].append((run, note))
            for _, note in self._notes[name, Act.SPAWNED]:
                self.ids[note.name].add(note.value)
                self._accepted.add(note.name)

    def check(self):
        for name in list(self.ids):
            self._check_ending(name)
            self._check_added_once(name)
            self._check_steps(name)
            self._check_values(name)
            self._check_messages(name)
            self._check_stream(name)
        for name in self._evidence.crawls:
            self._check_group(name)
        self._count()

    def _check_ending(self, name):
        left = self._leftover(name)
        if left and left.status != "failed":
            self._report(Problem.STUCK, name, f"is still {left.status}")
        elif left:
            self._check_failure(name, left.error)
        elif name in self._accepted and self._first_return(name) == math.inf:
            self._report(Problem.LOST, name, "never ran to its end, and is in no queue")

    def _check_failure(self, name, error):
        if any(self._has_failed(note.name) for _, note in self._notes[name, Act.SPAWNED]):
            return
        # Each save gives it fresh budgets, so only the runs since its last one count.
        saves = [pairs[0][1].at for pairs in self._by_step(name, Act.GOT).values()]
        since = max(saves, default=0)
        runs = self._runs.get(name, [])
        first = max((run.start for run in runs if run.start <= since), default=0)
        kills = [f for f in self._evidence.faults if f.held & self.ids[name] and f.until > since]
        real = self._timeline.count_real_faults([r for r in runs if r.start >= first], kills)
        if real <= BaseConfig.CRASH_RETRIES:
            self._report(Problem.FAILED, name, f"failed after {real} real faults: {error}")

    def _check_added_once(self, name):
        """A child that is added again gets the same id, so only its runs show that."""
        if len(self.ids[name]) > 1:
            self._report(Problem.ADDED_TWICE, name, "has more than one id")
        for earlier, later in pairwise(self._runs.get(name, ())):
            has_returned = any(note.act is Act.RETURNED for note in earlier.notes)
            if has_returned and not self._timeline.explains_repeat(earlier, later, later.start):
                kind = Problem.ADDED_TWICE if "/" in name else Problem.REPEAT
                self._report(kind, name, f"ran again at {self._time(later.start)}, after its end")

    def _check_steps(self, name):
        got = self._by_step(name, Act.GOT)
        for step, starts in self._by_step(name, Act.STARTED).items():
            saved_at = got[step][0][1].at if step in got else math.inf
            for (earlier, _), (later, start) in pairwise(starts):
                words = f"started the step {step!r} again at {self._time(start.at)}"
                if start.at < saved_at:
                    if not self._timeline.explains_repeat(earlier, later, start.at):
                        self._report(Problem.STEP_REPEAT, name, words)
                elif self._timeline.excuses_saved_step(
                    later, _called_at(later, start), saved_at, start.at
                ):
                    self._found.counts["saved steps started by a run that was cut off"] += 1
                else:
                    words += f", though it was saved by {self._time(saved_at)}"
                    self._report(Problem.SAVED_STEP, name, words)

    def _check_values(self, name):
        for act in (Act.GOT, Act.RECEIVED, Act.JOINED):
            for step, pairs in self._by_step(name, act).items():
                values = list(dict.fromkeys(note.value for _, note in pairs))
                if len(values) > 1:
                    self._report(Problem.VALUE, name, f"got {values} for {step!r}")
                elif act is not Act.RECEIVED and values[0] not in self._made(name, act, step):
                    words = f"got {values[0]!r} for {step!r}, which never returned that"
                    self._report(Problem.VALUE, name, words)
        for step, starts in self._by_step(name, Act.STARTED).items():
            if len({note.value[1] for _, note in starts}) > 1:
                self._report(Problem.VALUE, name, f"had several idempotency keys for {step!r}")

    def _check_messages(self, name):
        sent = self._evidence.messages.get(name, [])
        firsts = [pairs[0][1].value for pairs in self._by_step(name, Act.RECEIVED).values()]
        received = [number for number in firsts if number is not None]
        if twice := _repeated(one.number for one in sent if one.is_new):
            self._report(Problem.MESSAGE, name, f"took {twice} for new twice")
        if twice := _repeated(received):
            self._report(Problem.MESSAGE, name, f"received {twice} twice")
        elif received != sorted(received):
            self._report(Problem.MESSAGE, name, f"received {received}, out of order")
        # A task that is stuck is reported as that, unless it has passed a message over.
        last = math.inf if self._first_return(name) < math.inf else max(received, default=0)
        if lost := sorted({one.number for one in sent if one.number < last} - {*received}):
            self._report(Problem.MESSAGE, name, f"never received {lost}")

    def _check_stream(self, name):
        stored = [event for event in self._evidence.streams.get(name, ()) if event != IN_A_STEP]
        emitted = self._by_step(name, Act.EMITTED)
        if twice := _repeated(stored):
            self._report(Problem.EVENT, name, f"has {twice} twice in its stream")
        lost = [
            event
            for event, pairs in emitted.items()
            if event not in stored and not self._timeline.may_lose_events(pairs[0][0])
        ]
        if lost:
            self._report(Problem.EVENT, name, f"lacks {lost} in its stream")

    def _check_group(self, name):
        """`name` is the dependent's."""
        if name not in self._runs:
            return  # it is stuck or lost
        pages = [f"{name}/{number}" for number in range(PAGES)]
        failed = [page for page in pages if self._has_failed(page)]
        # A page that has failed may be the only way to some others.
        members = [page for page in pages if page in self._runs or page in failed or not failed]
        started_at = self._runs[name][0].start
        if early := [p for p in members if p not in failed and self._first_return(p) > started_at]:
            self._report(Problem.GROUP, name, f"started before {early} had ended")
        true = +Counter(added=len(members), succeeded=len(members) - len(failed))
        true += Counter(failed=len(failed))
        for _, note in self._notes[name, Act.COUNTED]:
            if note.value != true:
                self._report(Problem.GROUP, name, f"saw the counts {note.value}, not {dict(true)}")

    def _count(self):
        counts, evidence = self._found.counts, self._evidence
        steps = [own for name in self._runs for own in self._by_step(name, Act.STARTED).values()]
        counts["durable tasks, children and members"] = len(self._accepted)
        counts["their runs"] = sum(map(len, self._runs.values()))
        counts["steps"] = len(steps)
        counts["steps repeated"] = sum(len(starts) - 1 for starts in steps)
        counts["saved steps started by a run that was cut off"] += 0
        counts["messages"] = sum(len({s.number for s in own}) for own in evidence.messages.values())
        counts["messages sent again"] = (
            sum(map(len, evidence.messages.values())) - counts["messages"]
        )
        counts["messages that raced a wait"] = sum(map(self._count_races, evidence.messages))
        counts["events"] = sum(map(len, evidence.streams.values()))
        counts["groups"] = len(evidence.crawls)

    def _count_races(self, name):
        """The messages that came while a handler was on its way from a receive into its wait."""
        spans = [
            (run.notes[-1].at, run.end + _LEAVING_SECONDS)
            for run in self._runs.get(name, ())
            if run.end and run.notes and run.notes[-1].act is Act.CALLED
        ]
        return sum(
            one.is_new and any(one.at < end and start < one.until for start, end in spans)
            for one in self._evidence.messages[name]
        )

    def _by_step(self, name, act):
        found = {}
        for run, note in self._notes[name, act]:
            found.setdefault(note.name, []).append((run, note))
        return found

    def _made(self, name, act, step):
        """The values that a step's function has made, or those that a child has returned."""
        if act is Act.JOINED:
            return [note.value for _, note in self._by_step(step, Act.GOT).get(CHILD_STEP, ())]
        return [note.value[0] for _, note in self._by_step(name, Act.STARTED).get(step, ())]

    def _first_return(self, name):
        return min((note.at for _, note in self._notes[name, Act.RETURNED]), default=math.inf)

    def _leftover(self, name):
        return next(filter(None, map(self._evidence.leftovers.get, self.ids.get(name, ()))), None)

    def _has_failed(self, name):
        left = self._leftover(name)
        return left is not None and left.status == "failed"

    def _report(self, kind, name, words):
        runs, began = self._runs.get(name, []), self._evidence.began
        lines = [f"{name} ({', '.join(sorted(self.ids[name]))}) {words}"]
        lines += [describe_noted_run(run, began) for run in runs[:_LINES_SHOWN]]
        if runs:
            workers = {run.worker for run in runs}
            faults = self._timeline.near(runs[0].start - 2, runs[-1].start + 2, workers)
            lines += [describe_fault(fault, began) for fault in faults[:_LINES_SHOWN]]
        self._found.problems.append((kind, "\n      ".join(lines)))

    def _time(self, moment):
        return f"{moment - self._evidence.began:.2f}"


def _called_at(run, start):
    calls = [note for note in run.notes if note.act is Act.CALLED and note.name == start.name]
    return max(note.at for note in calls if note.at <= start.at)


def _repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]
