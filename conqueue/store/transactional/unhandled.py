"""Lists a queue's tasks that wait because no worker could run them, by when they first met that.

A task leaves when it is claimed, since that worker may well run it, when a debounced add replaces
its payload, and when it ends.
"""

from conqueue.store.records import TaskRecord
from conqueue.store.transactional.work import Work, ordered


def join(work: Work, task: TaskRecord) -> None:
    if since_ms := task.unhandled_since_ms:
        work.put(f"unhandled {task.queue} {ordered(since_ms)} {task.id}", (task.id, since_ms))


def leave(work: Work, task: TaskRecord) -> None:
    if since_ms := task.unhandled_since_ms:
        work.put(f"unhandled {task.queue} {ordered(since_ms)} {task.id}", None)


def first(work: Work, queue: str) -> tuple[str | None, int]:
    """The id of the one that has waited longest, and since when; or else None, and now."""
    found = work.scan(f"unhandled {queue} ", tuple[str, int], 1)
    return found[0][1] if found else (None, work.now)
