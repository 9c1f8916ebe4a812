"""Reads tasks and queues, adding the shards up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from conqueue.lib import codec, layout
from conqueue.lib.names import is_queue_name
from conqueue.lib.records import (
    LISTED,
    ChildInfo,
    Holding,
    QueueStats,
    Status,
    TaskInfo,
    WorkerInfo,
)
from conqueue.store.redis import dependencies, keys
from conqueue.store.redis.connection.pool import Pool
from conqueue.store.redis.reading import moment, read_info

_PAGE = 250
PLACES: Mapping[Status, tuple[str, ...]] = {
    "queued": ("suspects", "ready", "keyed"),
    "running": ("running",),
    "scheduled": ("scheduled",),
    "waiting": ("waiting",),
    "failed": ("failed",),
}


def look_up(
    pool: Pool,
    task_id: str,
    *,
    skip: tuple[str, ...] = (),
    watcher: str | None = None,
    cut: int | None = None,
) -> TaskInfo | None:
    """`skip` names large fields that the caller has no use for."""
    for shard in shards_for(pool, task_id):
        reply = pool.run(
            shard, "look_up", id=task_id, skip=dict.fromkeys(skip, 1), watcher=watcher, cut=cut
        )
        if reply:
            fields = {k.decode(): v for k, v in zip(reply[::2], reply[1::2], strict=True)}
            if not skip and fields["status"] == b"queued" and "blocker" not in fields:
                fields["blocker"] = _find_blocker(pool, shard, fields)
            return read_info(task_id, fields, pool.settings.max_payload_bytes)
    return None


def _find_blocker(pool: Pool, shard: int, fields: Mapping[str, bytes]) -> bytes:
    queue, key = fields["queue"].decode(), fields.get("key", b"").decode() or None
    home = pool.topology.shard_of(queue)
    found = pool.run(shard, "blocker", queue=queue, task_key=key, home=shard == home)
    if not found and shard != home:
        found = pool.run(home, "blocker", queue=queue, home=True)
    return found or b""


def shards_for(pool: Pool, task_id: str) -> Iterable[int]:
    """Where a task may be, the likeliest first."""
    likely = dependencies.likely_shard(pool.topology, task_id)
    return sorted(pool.shards, key=likely.__ne__)


def parents(pool: Pool, task_id: str) -> list[str]:
    for shard in shards_for(pool, task_id):
        if lines := pool.run(shard, "parents", id=task_id):
            return dependencies.read_parents(lines)
    return []


def task_ids(pool: Pool, queue: str, status: Status) -> Iterator[str]:
    for shard in pool.shards:
        for place in PLACES[status]:
            offset, anchor = 0, None
            while True:
                ids, _, offset, *following = pool.run(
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
    by_queue: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for shard in pool.shards:
        for counts in map(codec.decode, pool.run(shard, "count", queues=queues)):
            by_queue[counts["name"]].append(counts)
    return [
        QueueStats(
            name=name,
            paused=any(part["paused"] for part in parts),
            oldest_wait_seconds=max(0, *(part["oldest_wait_ms"] for part in parts)) / 1000,
            **{str(status): sum(int(part[status]) for part in parts) for status in LISTED},
        )
        for name, parts in sorted(by_queue.items())
    ]


def workers(pool: Pool) -> list[WorkerInfo]:
    found: dict[str, dict[str, Any]] = {}
    running: dict[str, list[Holding]] = defaultdict(list)
    for shard in pool.shards:
        now, abouts, claims = pool.run(shard, "workers")
        found.update((about["id"], about) for about in map(codec.decode, filter(None, abouts)))
        for claim in map(codec.decode, claims):
            if layout.holds_endings(claim["queue"]):
                continue
            ids = claim["entries"].split(layout.MARK.decode())[1:]
            seconds = (now - int(claim["started"])) / 1000
            running[claim["lease"]].append(
                Holding(queue=claim["queue"], task_ids=ids, seconds=seconds)
            )
    return [
        WorkerInfo(
            id=worker,
            host=about["host"],
            pid=about["pid"],
            queues=about["queues"],
            started_at=moment(about["started_ms"]),
            children=[
                ChildInfo(pid=pid, memory_bytes=memory, running=running[lease])
                for lease, (pid, memory) in about["children"].items()
            ],
        )
        for worker, about in sorted(found.items())
    ]


def queue_names(pool: Pool) -> list[str]:
    """Every queue, even one that only raw pushes made. It scans the keyspace."""
    names = {stats.name.encode() for stats in count(pool, None)}
    pattern = keys.lists_pattern(pool.settings.prefix)
    starts = {(base + keys.KEYS["ready"]).encode() for base in pool.topology.bases}
    with pool.link() as link:
        for shard in {link.node_of(shard): shard for shard in pool.shards}.values():
            cursor = None
            while cursor != b"0":
                words = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5000, "TYPE", "list")
                cursor, found = link.command(shard, *words)
                split = (key.partition(b":") for key in found)
                names.update(name for base, colon, name in split if base + colon in starts)
    decoded = {name.decode(errors="replace").removesuffix(keys.FAILED_SUFFIX) for name in names}
    return sorted(filter(is_queue_name, decoded))


def any_worker_has_run_http_tasks(pool: Pool) -> bool:
    return bool(pool.command(0, "HEXISTS", pool.topology.bases[0] + keys.KEYS["meta"], "http"))
