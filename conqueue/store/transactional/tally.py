"""Counts what happens to each queue's tasks, for lib/history.py to read.

A transaction adds only to a small note for the present five seconds. That joins the queue's totals
and rings when the next five begin.
"""

from bisect import bisect_left
from collections import Counter

from msgspec import Struct

from conqueue.lib.history import BOUNDS_SECONDS, RINGS, Activity, read_activity
from conqueue.lib.names import holds_endings
from conqueue.store.transactional.work import Work

_PERIOD_MS = 5000


class _Recent(Struct):
    at_ms: int
    counts: dict[str, float] = {}


class _Past(Struct):
    totals: dict[str, float] = {}
    slots: dict[str, list[int]] = {}  # the period, succeeded, errors, attempts and µs of running


def note_attempts(work: Work, queue: str, count: int, wait_ms: float, run_ms: float) -> None:
    counts = work.tallies[queue]
    counts["attempts"] += count
    for name, ms in (("wait", max(0, wait_ms)), ("run", max(0, run_ms))):
        counts[f"{name}{bisect_left(BOUNDS_SECONDS, ms / 1000) + 1}"] += count
        counts[f"{name}_us"] += int(ms * count * 1000)


def write(work: Work) -> None:
    at_ms = work.now - work.now % _PERIOD_MS
    for queue, counts in work.tallies.items():
        if holds_endings(queue):
            continue
        recent = work.get(f"tally {queue} recent", _Recent) or _Recent(at_ms)
        if recent.at_ms != at_ms:
            work.put(f"tally {queue} past", _with_recent(work, queue, recent))
            recent = _Recent(at_ms)
        _add(recent.counts, counts)
        work.put(f"tally {queue} recent", recent)


def activity(work: Work, queue: str) -> Activity:
    past = _with_recent(work, queue, work.get(f"tally {queue} recent", _Recent) or _Recent(0))
    slots = [(name, " ".join(map(str, slot))) for name, slot in past.slots.items()]
    return read_activity(work.now, past.totals, slots)


def _with_recent(work: Work, queue: str, recent: _Recent) -> _Past:
    past, counts = work.get(f"tally {queue} past", _Past) or _Past(), Counter(recent.counts)
    _add(past.totals, counts)
    errors = counts["retried"] + counts["failed"]
    new = (0, counts["succeeded"], errors, counts["attempts"], counts["run_us"])
    for letter, (seconds, size) in RINGS.items() if counts else ():
        period = recent.at_ms // (seconds * 1000)
        slot = past.slots.get(name := f"{letter}{period % size}", [0])
        slot = slot if slot[0] == period else [period, 0, 0, 0, 0]
        past.slots[name] = [old + int(more) for old, more in zip(slot, new, strict=True)]
    return past


def _add(totals: dict[str, float], counts: Counter[str]) -> None:
    for name, amount in counts.items():
        totals[name] = totals.get(name, 0.0) + amount
