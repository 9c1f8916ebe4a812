"""Reads a queue's tasks for a search, in the order of their listing. Nothing here writes.

Whatever gets a status takes a new place, behind all others. So a scan ends by leaving out the
places that are newer than it is.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from conqueue.lib.records import Status
from conqueue.store.contract import Scanned
from conqueue.store.previewing import STEP_BYTES, STEP_TASKS
from conqueue.store.transactional.transaction import Entry
from conqueue.store.transactional.work import ALL, Work

_Number = Annotated[int, Meta(ge=-ALL, le=ALL)]
_PASSED_AT_ONCE = 10_000


class _Cursor(Struct, array_like=True, forbid_unknown_fields=True):
    began_ms: _Number
    last_place: _Number
    # A debounced task takes a new place with no change of status, so it reads that many newer ones.
    spare: _Number
    after: tuple[_Number, _Number] = (-ALL, ALL)


def scan(work: Work, queue: str, status: Status, cursor: str | None) -> Scanned:
    at = _begin(work, queue, status) if cursor is None else _read_cursor(status, cursor)
    entries, is_last = _next_entries(work, queue, status, at)
    glances, size = [], 0
    for entry, (ended_ms, glance) in zip(entries, work.transaction.glances(entries), strict=True):
        # The last places are given out again once their tasks have gone. A task that failed in the
        # future did so before the clock was set back.
        if not at.began_ms < (ended_ms or 0) <= work.now:
            glances.append(glance)
        size += len(glance.payload) + len(glance.meta) + len(glance.error)
        if size >= STEP_BYTES:
            at.after, is_last = entry[:2], False
            break
    return Scanned(glances, None if is_last else msgspec.json.encode(at).decode())


def _begin(work: Work, queue: str, status: Status) -> _Cursor:
    may_move = status in ("scheduled", "waiting")
    spare = work.transaction.count(queue, status) + 2 * STEP_TASKS if may_move else 0
    return _Cursor(work.now, work.transaction.places()[1], spare)


def _read_cursor(status: Status, cursor: str) -> _Cursor:
    try:
        return msgspec.json.decode(cursor, type=_Cursor)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        raise ValueError(f"{cursor!r:.100} is no cursor of a scan of {status} tasks.") from None


def _next_entries(work: Work, queue: str, status: Status, at: _Cursor) -> tuple[list[Entry], bool]:
    """Moves the cursor past them. Also gives whether they are the last."""
    entries: list[Entry] = []
    for _ in range(_PASSED_AT_ONCE // STEP_TASKS):
        listed = work.transaction.listed(queue, status, at.after, STEP_TASKS)
        for entry in listed:
            if len(entries) == STEP_TASKS:
                return entries, False
            is_newer = entry.place > at.last_place
            if is_newer and at.spare <= 0:
                at.after = entry.rank, ALL  # the rest of that rank are newer still
            else:
                entries.append(entry)
                at.after, at.spare = entry[:2], at.spare - is_newer
        if len(listed) < STEP_TASKS or len(entries) == STEP_TASKS:
            return entries, len(listed) < STEP_TASKS
    return entries, False
