"""Reads tasks and queues, adding the shards up."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import PayloadError, QueueNameError
from conqueue.lib.names import check_queue_name
from conqueue.lib.payloads import read_raw
from conqueue.lib.records import QueueStats, Status, TaskError, TaskInfo
from conqueue.store import keys
from conqueue.store.pool import Pool

_PAGE = 250
_EPOCH = datetime.fromtimestamp(0, UTC)
_PLACES: Mapping[Status, tuple[str, ...]] = {
    "queued": ("ready",),
    "running": ("running",),
    "scheduled": ("scheduled",),
    "waiting": (),
    "failed": ("failed",),
}


def look_up(
    pool: Pool, task_id: str, *, skip: tuple[str, ...] = (), watcher: str | None = None
) -> TaskInfo | None:
    """`skip` names large fields that the caller has no use for."""
    for shard in pool.shards:
        reply = pool.run(shard, "look_up", id=task_id, skip=dict.fromkeys(skip, 1), watcher=watcher)
        if reply:
            fields = {k.decode(): v for k, v in zip(reply[::2], reply[1::2], strict=True)}
            return _read_info(task_id, fields, pool.topology.settings.max_payload_bytes)
    return None


def task_ids(pool: Pool, queue: str, status: Status) -> Iterator[str]:
    for shard in pool.shards:
        for place in _PLACES[status]:
            offset, anchor = 0, None
            while True:
                ids, offset, *following = pool.run(
                    shard,
                    "page",
                    queue=queue,
                    place=place,
                    offset=offset,
                    anchor=anchor,
                    count=_PAGE,
                    stem=layout.adoption_stem(shard),
                )
                yield from map(bytes.decode, ids)
                if not following:
                    break
                anchor = following[0].decode(errors="replace")


def count(pool: Pool, queues: list[str] | None) -> list[QueueStats]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for shard in pool.shards:
        for counts in map(codec.decode, pool.run(shard, "count", queues=queues)):
            totals[counts.pop("name")].update(counts)
    return [QueueStats(name=name, **counts) for name, counts in sorted(totals.items())]


def queue_names(pool: Pool) -> list[str]:
    """Every queue, even one that only raw pushes made. It scans the keyspace."""
    names = set()
    for shard, base in enumerate(pool.topology.bases):
        names.update(pool.command(shard, "SMEMBERS", base + keys.KEYS["queues"]))
        start = base + keys.KEYS["ready"]
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", start) + "*"
        cursor = None
        while cursor != b"0":
            words = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5000, "TYPE", "list")
            cursor, found = pool.command(shard, *words)
            names.update(key.removeprefix(start.encode()) for key in found)
    decoded = {name.decode(errors="replace").removesuffix(keys.FAILED_SUFFIX) for name in names}
    return sorted(filter(_is_queue_name, decoded))


def _is_queue_name(name: str) -> bool:
    try:
        return bool(check_queue_name(name))
    except QueueNameError:
        return False


def _read_info(task_id: str, fields: Mapping[str, bytes], max_bytes: int) -> TaskInfo:
    def text(name: str) -> str | None:
        return fields[name].decode() if name in fields else None

    def time(name: str) -> datetime | None:
        return moment(fields[name]) if name in fields else None

    status = cast(Status, text("status"))
    errors = sorted(_read_error(v) for k, v in fields.items() if re.fullmatch(r"error\d", k))
    return TaskInfo(
        id=task_id,
        queue=fields["queue"].decode(),
        status=status,
        data=_read_data(fields, max_bytes),
        result=codec.decode(fields.get("result", b"null")),
        result_error=codec.decode(fields.get("result_error", b"null")),
        attempts=int(fields.get("attempts", 0)) + (status == "running"),
        errors=[error for _, error in errors],
        added_at=moment(fields["added"]),
        due_at=time("due"),
        started_at=time("started"),
        ended_at=time("ended"),
        worker=text("worker"),
    )


def _read_data(fields: Mapping[str, bytes], max_bytes: int) -> Any:
    if "data" not in fields:
        return None
    if fields["kind"][0] != layout.RAW:
        return codec.decode(fields["data"])
    try:
        return read_raw(fields["data"], max_bytes)[1]
    except PayloadError:
        return fields["data"]


def _read_error(stored: bytes) -> tuple[int, TaskError]:
    number, attempt, at, worker, body = stored.split(b" ", 4)
    error = codec.decode(body)
    return int(number), TaskError(
        type=error["type"],
        message=error["message"],
        traceback=error.get("traceback", ""),
        class_path=f"{error.get('module', 'conqueue')}.{error['type']}",
        attempt=int(attempt),
        at=moment(at),
        worker=worker.decode() or None,
    )


def moment(ms: bytes | float) -> datetime:
    return _EPOCH + timedelta(milliseconds=float(ms))
