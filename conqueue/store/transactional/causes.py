"""Sorts failed tasks by *cause*: their error, less the parts that differ from task to task."""

import re
from typing import NamedTuple

from msgspec import Struct

from conqueue.lib.records import FailureGroup, TaskError, moment
from conqueue.store.records import TaskRecord
from conqueue.store.transactional.work import Work, digest, ordered

_RETRIED_MS, _MAX_RETRIED = 3_600_000, 50


class Member(NamedTuple):
    id: str
    failed_ms: int


class _Cause(Struct):
    pattern: str
    count: int = 0
    first_ms: int = 0
    last_ms: int = 0
    last_id: str = ""


def pattern_of(error: TaskError) -> str:
    """causes.lua is its twin."""
    text = f"{error.type}: {error.message}".encode()[:300].decode(errors="ignore")
    kind, _, message = text.partition(":")
    message = message.removeprefix(" ").partition("\n")[0]
    is_about_http = re.search(r"^[45][0-9][0-9] |status|HTTP", message)
    message = re.sub(r"""[a-zA-Z]+://[^\s'"]+""", "…", message, flags=re.ASCII)
    if not re.fullmatch(r"'[^']*'", message):  # as a KeyError's is
        message = re.sub(r'"[^"]*"', '"…"', re.sub(r"(?<![a-zA-Z0-9'])'[^']*'", "'…'", message))

    def hide(word: re.Match[str]) -> str:
        is_status = is_about_http and re.fullmatch(r"[45][0-9][0-9]", word[0])
        return "…" if re.search(r"[0-9]", word[0]) and not is_status else word[0]

    message = re.sub(r"[a-zA-Z0-9_-]+", hide, message)
    return f"{kind}: {message}" if message else kind


def id_of(task: TaskRecord) -> str:
    return digest(pattern_of(task.errors[-1]))[:16]


def join(work: Work, task: TaskRecord) -> None:
    """It has failed, and is in its new place."""
    subject, at_ms = f"{task.queue} {id_of(task)}", task.ended_ms or 0
    cause = work.get(f"cause {subject}", _Cause) or _Cause(pattern_of(task.errors[-1]), 0, at_ms)
    cause.count, cause.last_ms, cause.last_id = cause.count + 1, at_ms, task.id
    work.put(f"cause {subject}", cause)
    work.put(f"failed {subject} {ordered(task.place)}", (task.id, at_ms))


def leave(work: Work, task: TaskRecord) -> None:
    subject = f"{task.queue} {id_of(task)}"
    work.put(f"failed {subject} {ordered(task.place)}", None)
    cause, first = work.get(f"cause {subject}", _Cause), work.scan(f"failed {subject} ", Member, 1)
    if cause and first:
        cause.last_id, cause.last_ms = work.scan(f"failed {subject} ", Member, 1, last=True)[0][1]
        cause.count, cause.first_ms = cause.count - 1, first[0][1][1]
    work.put(f"cause {subject}", cause if first else None)


def note_retry(work: Work, task: TaskRecord) -> None:
    """Retries can go on for hours before a task fails, so the last hour's errors are kept too."""
    start, name = f"retried {task.queue} ", id_of(task)
    cause = work.get(start + name, _Cause)
    if not cause and len(known := work.scan(start, _Cause)) >= _MAX_RETRIED:
        work.put(start + min(known, key=lambda one: one[1].last_ms)[0], None)
    if not cause or cause.last_ms < work.now - _RETRIED_MS:
        cause = _Cause(pattern_of(task.errors[-1]), 0, work.now)
    cause.count, cause.last_ms, cause.last_id = cause.count + 1, work.now, task.id
    work.put(start + name, cause)


def listing(work: Work, queue: str, limit: int, retried: bool) -> list[FailureGroup]:
    found = work.scan(f"{'retried' if retried else 'cause'} {queue} ", _Cause)
    return [
        FailureGroup(
            id=name,
            queue=queue,
            error=cause.pattern,
            count=cause.count,
            first_at=moment(cause.first_ms),
            last_at=moment(cause.last_ms),
            last_task_id=cause.last_id,
        )
        for name, cause in sorted(found, key=lambda one: -one[1].last_ms)[:limit]
        if not retried or cause.last_ms >= work.now - _RETRIED_MS
    ]
