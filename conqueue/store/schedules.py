"""Stores schedules and fires their ticks. Python works out the times, and Lua fires each once."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import ConfigError, StoreError
from conqueue.lib.records import ScheduleInfo
from conqueue.lib.schedules import Schedule
from conqueue.lib.timing import Timing
from conqueue.store.adding import REPLICA_WAIT_MS
from conqueue.store.link import Link
from conqueue.store.pool import Pool
from conqueue.store.reading import moment

_PAGE = 250
_POSTPONE_MS = 60_000


def put(link: Link, schedule: Schedule, *, worker: str | None = None, age_ms: int = 0) -> None:
    """With `worker`, it is in that worker's code, and ticks only while such a worker lives."""
    shard = link.topology.shard_of(schedule.home)
    if not _clear_other_shards(link, schedule.name, shard, age_ms if worker else None):
        return
    seconds, microseconds = map(int, link.command(shard, "TIME"))
    now_ms = seconds * 1000 + microseconds // 1000
    link.run(
        shard,
        "put_schedule",
        codec.dump(schedule.timing),
        codec.dump(schedule.task),
        schedule.payload,
        name=schedule.name,
        first=schedule.timing.next_ms(now_ms, now_ms),
        worker=worker,
        age_ms=age_ms,
        wait_ms=0 if worker else REPLICA_WAIT_MS,
    )


def remove(pool: Pool, name: str) -> bool:
    return "removed" in [
        pool.run_once(shard, "remove_schedule", name=name) for shard in pool.shards
    ]


def run_now(pool: Pool, name: str) -> str | None:
    """The id of the task that it added, or None if there is no such schedule."""
    with pool.link() as link:
        for shard in pool.shards:
            inputs = {"name": name, "id": link.ids[shard].take(1)[0], "wait_ms": REPLICA_WAIT_MS}
            if task_id := link.run_once(shard, "run_schedule", **inputs):
                return str(task_id)
    return None


def fire_due(link: Link, shard: int) -> list[str]:
    """Fire some of the ticks that are due. Returns complaints about those that it could not."""
    now_ms, due = link.run(shard, "due_schedules")
    ticks, complaints = [], []
    for task_id, (name, at, timing) in zip(layout.IdSource(shard).take(len(due)), due, strict=True):
        tick = {"name": name.decode(), "at": at.decode(), "timing": timing.decode()}
        try:
            tick |= {"id": task_id, "next": _read_timing(timing).next_ms(int(at), now_ms)}
        except ConfigError as error:  # such as a time zone that this machine lacks
            complaints.append(f"The schedule {tick['name']!r} is put off for a minute: {error}")
            tick["next"] = now_ms + _POSTPONE_MS
        ticks.append(tick)
    if ticks:
        link.run(shard, "fire_schedules", ticks=ticks)
    return complaints


def listing(pool: Pool, limit: int | None) -> list[ScheduleInfo]:
    """By name. With a limit, only that many of those that tick next."""
    found = {info.name: info for shard in pool.shards for info in _list_shard(pool, shard, limit)}
    soonest = sorted(found.values(), key=lambda info: info.next_run_at)[:limit]
    return sorted(soonest, key=lambda info: info.name)


def _list_shard(pool: Pool, shard: int, limit: int | None) -> Iterator[ScheduleInfo]:
    # The names come first and at once: a tick reorders them, so pages by position would skip some.
    names = pool.run(shard, "list_schedules", limit=limit or 0)
    for start in range(0, len(names), _PAGE):
        page = [name.decode() for name in names[start : start + _PAGE]]
        yield from (_read_info(*row) for row in pool.run(shard, "list_schedules", names=page))


def _read_info(name: bytes, fields: list[Any]) -> ScheduleInfo:
    timing_json, task, next_ms, last_ms, last_id, owners = fields
    timing = _read_timing(timing_json)
    return ScheduleInfo(
        name=name.decode(),
        queue=codec.decode(task)["queue"],
        cron=timing.cron,
        every_seconds=timing.every_ms and timing.every_ms / 1000,
        timezone=timing.timezone,
        in_code=owners is not None,
        next_run_at=moment(next_ms),
        last_run_at=last_ms and moment(last_ms),
        last_task_id=last_id and last_id.decode(),
    )


def _read_timing(stored: bytes) -> Timing:
    return Timing(*codec.decode(stored))


def _clear_other_shards(link: Link, name: str, home: int, age_ms: int | None) -> bool:
    """Under another key, it was in another shard. False if a later worker wants it there."""
    replies = []
    for shard in set(range(len(link.topology.bases))) - {home}:
        # A worker must declare its schedules also while some other shard is down.
        with suppress(*[] if age_ms is None else [StoreError]):
            replies.append(link.run_once(shard, "remove_schedule", name=name, age_ms=age_ms))
    return "overruled" not in replies
