"""Reads what operators look at: a queue's activity, its failures by error, and pages of tasks."""

from collections import defaultdict
from typing import Literal

from msgspec.structs import replace

from conqueue.lib import layout
from conqueue.lib.history import Activity, read_activity
from conqueue.lib.records import FailureGroup, Status, TaskInfo
from conqueue.store.redis.connection.pool import Pool
from conqueue.store.redis.queries import PLACES, look_up
from conqueue.store.redis.reading import moment

PREVIEW_BYTES = 200


def activity(pool: Pool, queue: str) -> Activity:
    totals: dict[str, float] = defaultdict(float)
    slots: list[tuple[str, str]] = []
    for shard in pool.shards:
        now_ms, counts, history = pool.run(shard, "activity", queue=queue)
        for name, amount in _pairs(counts):
            totals[name] += float(amount)
        slots += _pairs(history)
    return read_activity(now_ms, totals, slots)


def error_groups(
    pool: Pool, script: Literal["failures", "retried"], queue: str, limit: int
) -> list[FailureGroup]:
    groups: dict[bytes, FailureGroup] = {}
    for shard in pool.shards:
        for name, pattern, count, first, last, task_id in pool.run(
            shard, script, queue=queue, limit=limit
        ):
            group = FailureGroup(
                id=name.decode(),
                queue=queue,
                error=pattern.decode(errors="ignore"),  # it may be cut in mid-character
                count=count,
                first_at=moment(first),
                last_at=moment(last),
                last_task_id=task_id.decode(),
            )
            groups[name] = _merge(group, groups[name]) if name in groups else group
    return sorted(groups.values(), key=lambda group: group.last_at, reverse=True)[:limit]


def page(
    pool: Pool, queue: str, status: Status, group: str | None, offset: int, count: int
) -> list[TaskInfo]:
    ids: list[bytes] = []
    for shard, place in ((s, p) for s in pool.shards for p in PLACES[status]):
        if count <= 0:
            break
        inputs = {
            "queue": queue,
            "place": place,
            "group": group,
            "stem": layout.adoption_stem(shard),
        }
        found, size, *_ = pool.run(shard, "page", offset=offset, count=count, exact=True, **inputs)
        ids += found
        offset, count = max(0, offset - size), count - min(count, max(0, size - offset))
    infos = (look_up(pool, i.decode(), skip=("result",), cut=PREVIEW_BYTES) for i in ids)
    return [info for info in infos if info]


def _merge(one: FailureGroup, other: FailureGroup) -> FailureGroup:
    latest = max(one, other, key=lambda group: group.last_at)
    return replace(
        latest, count=one.count + other.count, first_at=min(one.first_at, other.first_at)
    )


def _pairs(flat: list[bytes]) -> list[tuple[str, str]]:
    return [
        (name.decode(), value.decode()) for name, value in zip(flat[::2], flat[1::2], strict=True)
    ]
