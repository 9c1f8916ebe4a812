"""What several pages ask of the store."""

from collections.abc import Iterable
from datetime import datetime

from conqueue import Client, TaskInfo
from conqueue.client import stamps
from conqueue.lib.records import moment
from conqueue.store import Part


def has(client: Client, part: Part) -> bool:
    return part in client._store.parts


def now(client: Client) -> datetime:
    """By the store's clock. Asked before the counts, it bounds an action to what they include."""
    return moment(client._store.now_ms())


def previews(client: Client, ids: Iterable[str | None]) -> dict[str, TaskInfo]:
    """By id, those that are still kept. A page links to no other."""
    wanted = [one for one in dict.fromkeys(ids) if one]
    return {task.id: task for task in stamps.previews(client._store, wanted)}
