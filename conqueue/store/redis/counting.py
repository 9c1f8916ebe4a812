"""Counts a queue's tasks by status, and its errors by cause, adding the shards up."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from conqueue.lib import codec
from conqueue.lib.records import (
    LISTED,
    FailureGroup,
    QueueStats,
    moment,
)
from conqueue.store.records import error_in
from conqueue.store.redis.connection.pool import Links


def count(links: Links, queues: list[str] | None) -> list[QueueStats]:
    by_queue: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for shard in links.shards:
        for counts in map(codec.decode, links.run(shard, "count", queues=queues)):
            by_queue[counts["name"]].append(counts)
    return [
        QueueStats(
            name=name,
            paused=any(part["paused"] for part in parts),
            oldest_wait_seconds=max(0, *(part["oldest_wait_ms"] for part in parts)) / 1000,
            unhandled_id=_first_unhandled(parts),
            **{str(status): sum(int(part[status]) for part in parts) for status in LISTED},
        )
        for name, parts in sorted(by_queue.items())
    ]


def errors(links: Links, queue: str, limit: int, *, retried: bool) -> list[FailureGroup]:
    script = "retried" if retried else "failures"
    groups: dict[bytes, FailureGroup] = {}
    for shard in links.shards:
        for name, count, first, last, task_id, cause, place in links.run(
            shard, script, queue=queue, limit=limit
        ):
            group = FailureGroup(
                id=name.decode(),
                queue=queue,
                error=error_in(cause.decode(errors="ignore")),  # format 1 cuts it in mid-character
                place=place.decode() or None,
                count=count,
                first_at=moment(first),
                last_at=moment(last),
                last_task_id=task_id.decode(),
            )
            groups[name] = _merge(group, groups[name]) if name in groups else group
    return sorted(groups.values(), key=lambda group: group.last_at, reverse=True)[:limit]


def _first_unhandled(parts: list[dict[str, Any]]) -> str | None:
    found = [
        (part["unhandled_ms"], part["unhandled_id"]) for part in parts if "unhandled_id" in part
    ]
    return max(found)[1] if found else None


def _merge(one: FailureGroup, other: FailureGroup) -> FailureGroup:
    latest = max(one, other, key=lambda group: group.last_at)
    return replace(
        latest, count=one.count + other.count, first_at=min(one.first_at, other.first_at)
    )
