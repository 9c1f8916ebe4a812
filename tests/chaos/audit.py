"""Compares the ledger with what was accepted, and with the faults."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.chaos.load import MARK

# How long before a fault a task may have ended with its outcome not yet safe: in a process, for
# as long as Redis can be away here; on a primary, until it is replicated.
UNSETTLED_SECONDS = 10
UNREPLICATED_SECONDS = 1


@dataclass(slots=True)
class Run:
    start: float
    pid: int
    shard: int
    end: float | None = None


@dataclass
class Findings:
    counts: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    longest_recovery: float = 0.0
    problems: list[str] = field(default_factory=list)

    def __add__(self, other):
        longest = max(self.longest_recovery, other.longest_recovery)
        return Findings(self.counts + other.counts, self.faults + other.faults, longest)

    def __str__(self):
        names = ["accepted", "refused or unsure", "lost", "repeated", "repeated with no fault"]
        kinds = ", ".join(f"{kind} {count}" for kind, count in self.faults.most_common())
        return "\n".join(
            [
                *(f"  {name}: {self.counts[name]:,}" for name in names),
                f"  faults: {self.faults.total():,} ({kinds})",
                f"  longest recovery: {self.longest_recovery:.1f} s",
                *(f"  PROBLEM: {problem}" for problem in self.problems[:10]),
            ]
        )


def audit(folder, producer, faults, left):
    runs = read_runs(folder)
    found = Findings(faults=Counter(fault.kind for fault in faults))
    found.counts.update({"accepted": len(producer.accepted), "refused or unsure": producer.refused})
    found.problems += [f"not drained: {stats}" for stats in left]
    for number in producer.accepted:
        if not any(run.end for run in runs.get(number, ())):
            found.counts["lost"] += 1
            found.problems.append(f"task {number} never ran to its end")
    for number, own in runs.items():
        for earlier, later in pairwise(own):
            _judge_repeat(found, number, earlier, later, faults)
    for number, parents in producer.parents.items():
        ends = [
            min((r.end for r in runs.get(p, ()) if r.end), default=float("inf")) for p in parents
        ]
        if number in runs and max(ends, default=0) > runs[number][0].start:
            found.problems.append(f"task {number} started before its parents had ended")
    return found


def read_runs(folder):
    """Each task's runs, in order of their starts."""
    runs = defaultdict(list)
    for path in folder.glob("*.marks"):
        pid = int(path.stem)
        for number, ended, shard, at in MARK.iter_unpack(path.read_bytes()):
            if ended:
                next(run for run in runs[number] if run.pid == pid and not run.end).end = at
            else:
                runs[number].append(Run(at, pid, shard))
    for own in runs.values():
        own.sort(key=lambda run: run.start)
    return dict(runs)


def _judge_repeat(found, number, earlier, later, faults):
    found.counts["repeated"] += 1
    # A frozen process starts its task when it wakes, which may be after the rerun.
    causes = [
        f
        for f in faults
        if f.at < later.start and (explains(f, earlier) or explains(f, later, late=True))
    ]
    if causes:
        recovery = later.start - max(fault.at for fault in causes)
        found.longest_recovery = max(found.longest_recovery, recovery)
    else:
        found.counts["repeated with no fault"] += 1
        found.problems.append(f"task {number} ran again with no fault: {earlier}, {later}")


def explains(fault, run, *, late=False):
    """Whether the fault hit the run's process or shard while its outcome was not yet safe."""
    if late:
        return (
            fault.kind == "worker frozen" and run.pid in fault.pids and run.start < fault.until + 1
        )
    end = run.end or float("inf")
    if run.pid in fault.pids:
        return run.start < fault.until + 1 and end > fault.at - UNSETTLED_SECONDS
    in_shard = run.shard in fault.shards
    return in_shard and run.start < fault.until + 1 and end > fault.at - UNREPLICATED_SECONDS
