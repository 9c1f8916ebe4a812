"""Sorts errors into groups by their *fingerprint*, which lib/causes.py describes.

The notes: "cause" counts a group of failed tasks, "failed" has its members, "latest" orders a
queue's groups by their last failure, and "retried" counts a group of errors that were retried.
"""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from conqueue.lib import codec
from conqueue.lib.causes import group_of
from conqueue.lib.records import FailureGroup, moment
from conqueue.store.records import TaskRecord
from conqueue.store.transactional.work import Work, ordered

_RETRIED_MS, _MAX_RETRIED = 3_600_000, 50


class Member(NamedTuple):
    id: str
    failed_ms: int


class _Cause(Struct):
    first_ms: int
    count: int = 0
    last_ms: int = 0
    last_id: str = ""
    error: str = ""  # of the last, as is `place`
    place: str | None = None

    def set_last(self, task: TaskRecord, at_ms: int) -> None:
        self.last_ms, self.last_id = at_ms, task.id
        self.error, self.place = str(task.errors[-1]), task.errors[-1].place


def own_error(kind: str, message: str) -> bytes:
    """One that the store makes itself. It has no fingerprint, and so goes by its type."""
    return codec.dump({"type": kind, "message": message})


def id_of(task: TaskRecord) -> str:
    return group_of(task.errors[-1])


def join(work: Work, task: TaskRecord) -> None:
    """It has failed, and is in its new place."""
    name, at_ms = id_of(task), task.ended_ms or 0
    cause = work.get(f"cause {task.queue} {name}", _Cause) or _Cause(at_ms)
    was_ms, cause.count = cause.last_ms, cause.count + 1
    cause.set_last(task, at_ms)
    work.put(f"failed {task.queue} {name} {ordered(task.place)}", (task.id, at_ms))
    _save(work, task.queue, name, cause, was_ms)


def leave(work: Work, task: TaskRecord) -> None:
    name = id_of(task)
    members = f"failed {task.queue} {name} "
    work.put(members + ordered(task.place), None)
    if not (cause := work.get(f"cause {task.queue} {name}", _Cause)):
        return
    was_ms, cause.count = cause.last_ms, cause.count - 1
    if cause.count:
        cause.first_ms = work.scan(members, Member, 1)[0][1].failed_ms
    if cause.count and cause.last_id == task.id:
        [(_, member)] = work.scan(members, Member, 1, last=True)
        last = work.transaction.peek(member.id, 0)
        assert last, "a failed task stays until it has left its group"
        cause.set_last(last, member.failed_ms)
    _save(work, task.queue, name, cause, was_ms)


def page(work: Work, queue: str, name: str, offset: int, count: int) -> list[str]:
    """The ids of some of a group's failed tasks, oldest first."""
    start = f"failed {queue} {name}"
    found = work.transaction.scan_page(f"{start} ", f"{start}!", count, offset)
    return [msgspec.msgpack.decode(one, type=Member).id for _, one in found]


def note_retry(work: Work, task: TaskRecord) -> None:
    """Retries can go on for hours before a task fails, so the last hour's errors are kept too."""
    start, name = f"retried {task.queue} ", id_of(task)
    cause = work.get(start + name, _Cause)
    if not cause and len(known := work.scan(start, _Cause)) >= _MAX_RETRIED:
        work.put(start + min(known, key=lambda one: one[1].last_ms)[0], None)
    if not cause or cause.last_ms < work.now - _RETRIED_MS:
        cause = _Cause(work.now)
    cause.count += 1
    cause.set_last(task, work.now)
    work.put(start + name, cause)


def listing(work: Work, queue: str, limit: int, retried: bool) -> list[FailureGroup]:
    if retried:
        found = sorted(work.scan(f"retried {queue} ", _Cause), key=lambda one: -one[1].last_ms)
        found = [one for one in found[:limit] if one[1].last_ms >= work.now - _RETRIED_MS]
    else:
        names = [name for _, name in work.scan(f"latest {queue} ", str, limit, last=True)]
        found = [(n, cause) for n in names if (cause := work.get(f"cause {queue} {n}", _Cause))]
    return [
        FailureGroup(
            id=name,
            queue=queue,
            error=cause.error,
            place=cause.place,
            count=cause.count,
            first_at=moment(cause.first_ms),
            last_at=moment(cause.last_ms),
            last_task_id=cause.last_id,
        )
        for name, cause in found
    ]


def _save(work: Work, queue: str, name: str, cause: _Cause, was_ms: int) -> None:
    """`was_ms` is the `last_ms` that it had."""
    work.put(f"cause {queue} {name}", cause if cause.count else None)
    if cause.last_ms != was_ms or not cause.count:
        work.put(f"latest {queue} {ordered(was_ms)} {name}", None)
    if cause.last_ms != was_ms and cause.count:
        work.put(f"latest {queue} {ordered(cause.last_ms)} {name}", name)
