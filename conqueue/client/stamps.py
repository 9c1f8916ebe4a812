"""Keeps an action from reaching a task that is no longer what a person was shown.

Between a look and a click, a task may start, fail anew or be edited by a debounced add, and its id
may be given to another. A *stamp* is a short text that changes with any of those.
"""

from collections.abc import Mapping, Sequence
from zlib import crc32

from conqueue.lib.records import TaskInfo
from conqueue.store.contract import Store

_AT_ONCE = 250
_NOT_RUNNING = ("waiting", "scheduled", "queued")  # a move among these changes nothing that matters


def previews(store: Store, ids: Sequence[str]) -> list[TaskInfo]:
    """Of any number of tasks. Some may have gone."""
    starts = range(0, len(ids), _AT_ONCE)
    return [task for start in starts for task in store.previews(ids[start : start + _AT_ONCE])]


def stamp_of(preview: TaskInfo) -> str:
    facts = (
        preview.status in _NOT_RUNNING or preview.status,
        preview.data,
        preview.added_at,
        preview.ended_at,
        preview.due_at if preview.is_debounced else None,
    )
    return f"{crc32(ascii(facts).encode()):08x}"


def unchanged(store: Store, stamps: Mapping[str, str]) -> list[str]:
    """The ids whose tasks still have those stamps. An empty stamp fits any."""
    now = {task.id: stamp_of(task) for task in previews(store, [*stamps])}
    return [task_id for task_id, stamp in stamps.items() if stamp in ("", now.get(task_id))]
