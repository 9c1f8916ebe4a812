"""What the audits of orders and of documents share. Both go by name, and read noted runs."""

import math

from conqueue import BaseConfig
from tests.chaos.evidence import Act
from tests.chaos.findings import Problem, describe_fault, describe_noted_run

_LINES_SHOWN = 12


def first_return(runs):
    returns = (note.at for run in runs for note in run.notes if note.act is Act.RETURNED)
    return min(returns, default=math.inf)


class NamedAudit:
    def __init__(self, evidence, timeline, found, runs):
        self._evidence, self._timeline, self._found, self._runs = evidence, timeline, found, runs

    def _check_leftover(self, name, task_id):
        """Returns whether a queue still lists the task."""
        left = self._evidence.leftovers.get(task_id)
        if left and left.status != "failed":
            self._report(Problem.STUCK, name, f"has {task_id} still {left.status}")
        elif left:
            runs = [run for run in self._runs.get(name, ()) if run.id == task_id]
            kills = [fault for fault in self._evidence.faults if task_id in fault.held]
            if (real := self._timeline.count_real_faults(runs, kills)) <= BaseConfig.CRASH_RETRIES:
                self._report(Problem.FAILED, name, f"failed after {real} real faults: {left.error}")
        return left is not None

    def _report(self, kind, name, words):
        runs, began = self._runs.get(name, []), self._evidence.began
        lines = [f"{name} {words}"]
        lines += [describe_noted_run(run, began) for run in runs[:_LINES_SHOWN]]
        if runs:
            faults = self._timeline.near(runs[0].start - 2, runs[-1].start + 2, ())
            lines += [describe_fault(fault, began) for fault in faults[:_LINES_SHOWN]]
        self._found.problems.append((kind, "\n      ".join(lines)))
