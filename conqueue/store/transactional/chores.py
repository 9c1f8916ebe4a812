"""Work that has no bound, such as telling a million dependents. It is done a little at a time.

A transaction ends with its own chores. What it has no steps left for, it stores, and supervisors
take that up. Each chore returns its steps, and leaves another chore for what it has not done.
"""

from collections.abc import Callable
from typing import Any

from conqueue.store.transactional import control, dependencies, lanes
from conqueue.store.transactional.work import Work

_AT_ONCE = 100


def do_some(work: Work) -> None:
    while work.chores and work.steps_left > 0:
        name, *arguments = work.chores.popleft()
        work.steps_left -= 1 + _CHORES[name](work, *arguments)


def finish(work: Work) -> None:
    do_some(work)
    if work.chores:
        last = work.scan("chore ", object, 1, last=True)
        for number, chore in enumerate(work.chores, int(last[0][0], 16) + 1 if last else 0):
            work.put(f"chore {number:016x}", chore)
        work.ring_supervisors()


def take_up(work: Work) -> bool:
    """Do some of those that were stored. Returns whether any are left."""
    while work.steps_left > 0 and (found := work.scan("chore ", tuple[Any, ...], 1)):
        work.put(f"chore {found[0][0]}", None)
        work.chores.append(found[0][1])
        do_some(work)
    return bool(work.chores or work.scan("chore ", object, 1))


def _clear(work: Work, start: str) -> int:
    found = work.scan(start, object, _AT_ONCE)
    for name, _ in found:
        work.put(start + name, None)
    if len(found) == _AT_ONCE:
        work.chores.append(("clear", start))
    return len(found) // 5


def _cancel(work: Work, *ids: str) -> int:
    for task_id in ids:
        control.cancel(work, work.task(task_id))
    return len(ids)


def _cancel_each(work: Work, start: str, after: str) -> int:
    """The tasks that the notes with that start are named for."""
    found = work.scan(start, bool, _AT_ONCE, after=after)
    _cancel(work, *(task_id for task_id, _ in found))
    if len(found) == _AT_ONCE:
        work.chores.append(("cancel_each", start, found[-1][0]))
    return len(found)


def _offer_keys(work: Work, queue: str, after: str) -> int:
    found = work.scan(f"key {queue} ", object, _AT_ONCE, after=after)
    for key, _ in found:
        lanes.offer_afresh(work, queue, key)
    if len(found) == _AT_ONCE:
        work.chores.append(("offer_keys", queue, found[-1][0]))
    return len(found)


_CHORES: dict[str, Callable[..., int]] = {
    "clear": _clear,
    "cancel": _cancel,
    "cancel_each": _cancel_each,
    "offer_keys": _offer_keys,
    "rejoin": control.rejoin,
    "tell": dependencies.tell,
    "let_go": dependencies.let_go,
}
