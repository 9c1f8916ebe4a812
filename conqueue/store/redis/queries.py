"""Reads tasks and workers for a client."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from conqueue.lib import codec
from conqueue.lib.names import holds_endings
from conqueue.lib.outcomes import MARK
from conqueue.lib.records import (
    Holding,
    Status,
    TaskInfo,
    WorkerInfo,
)
from conqueue.store.records import PREVIEW_BYTES, describe_worker
from conqueue.store.redis import dependencies, keys, layout
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.locating import places_of
from conqueue.store.redis.reading import read_info

_PAGE = 250
_PLACES: Mapping[Status, tuple[str, ...]] = {
    "queued": ("suspects", "ready", "keyed"),
    "running": ("running",),
    "scheduled": ("scheduled",),
    "waiting": ("waiting",),
    "failed": ("failed",),
}


def get(
    links: Links, task_id: str, *, skip: Collection[str] = (), waiting: bool = False
) -> TaskInfo | None:
    if not waiting:
        return _look_up(links, task_id, skip)
    watcher = links.watcher
    has_turn = watcher.looking.acquire(timeout=1)  # unless Redis is slow to answer another waiter
    try:
        return _look_up(links, task_id, skip, watcher.name_for(task_id))
    finally:
        if has_turn:
            watcher.looking.release()


def _look_up(
    links: Links,
    task_id: str,
    skip: Collection[str],
    watcher: str | None = None,
    cut: int | None = None,
) -> TaskInfo | None:
    for shard, real_id in places_of(links, task_id):
        if fields := read_fields(links, shard, real_id, skip, watcher=watcher, cut=cut):
            if not skip and fields["status"] == b"queued" and "blocker" not in fields:
                fields["blocker"] = _find_blocker(links, shard, fields)
            return read_info(real_id, fields, links.settings.max_payload_bytes)
    return None


def read_fields(
    links: Links, shard: int, task_id: str, skip: Collection[str], **inputs: object
) -> dict[str, Any]:
    """Empty if that shard has no such task."""
    reply = links.run(shard, "look_up", id=task_id, skip=dict.fromkeys(skip, 1), **inputs)
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def _find_blocker(links: Links, shard: int, fields: Mapping[str, bytes]) -> bytes:
    queue, key = fields["queue"].decode(), fields.get("key", b"").decode() or None
    home = links.topology.shard_of(queue)
    found = links.run(shard, "blocker", queue=queue, task_key=key, home=shard == home)
    if not found and shard != home:
        found = links.run(home, "blocker", queue=queue, home=True)
    return found or b""


def parents(links: Links, task_id: str) -> list[str]:
    for shard, real_id in places_of(links, task_id):
        if lines := links.run(shard, "parents", id=real_id):
            return dependencies.read_parents(lines)
    return []


def places(links: Links, shard: int, queue: str, status: Status) -> Iterator[dict[str, Any]]:
    """Where a shard keeps the queue's tasks of that status, as page.lua and sweep.lua take it."""
    for place in _PLACES[status]:
        listed = links.run(shard, "priorities", queue=queue) if place == "ready" else ()
        for priority in sorted([0, *map(int, listed)], reverse=True):
            yield {"queue": queue, "place": place, "priority": str(priority) if priority else None}


def task_ids(links: Links, queue: str, status: Status) -> Iterator[str]:
    for shard in links.shards:
        yield from ids_in_shard(links, shard, queue, status)


def ids_in_shard(links: Links, shard: int, queue: str, status: Status) -> Iterator[str]:
    for place in places(links, shard, queue, status):
        offset, anchor = 0, None
        while True:
            ids, _, offset, *following = links.run(
                shard,
                "page",
                offset=offset,
                anchor=anchor,
                count=_PAGE,
                stem=layout.adoption_stem(shard),
                **place,
            )
            yield from map(bytes.decode, ids)
            if not following:
                break
            anchor = following[0].decode(errors="replace")


def workers(links: Links) -> list[WorkerInfo]:
    found: dict[str, bytes] = {}
    running: dict[str, list[Holding]] = defaultdict(list)
    for shard in links.shards:
        now, abouts, claims = links.run(shard, "workers")
        found.update((codec.decode(about)["id"], about) for about in abouts if about)
        for claim in map(codec.decode, claims):
            if holds_endings(claim["queue"]):
                continue
            ids = claim["text"].split(MARK.decode())[1:]
            seconds = (now - int(claim["started"])) / 1000
            running[claim["lease"]].append(
                Holding(queue=claim["queue"], task_ids=ids, seconds=seconds)
            )
    return [describe_worker(about, running) for _, about in sorted(found.items())]


def has_had_an_http_worker(links: Links) -> bool:
    return bool(links.command(0, "HEXISTS", links.topology.bases[0] + keys.KEYS["meta"], "http"))


def page(
    links: Links, queue: str, status: Status, error_id: str | None, offset: int, count: int
) -> list[TaskInfo]:
    ids: list[bytes] = []
    for shard, place in ((s, p) for s in links.shards for p in places(links, s, queue, status)):
        if count <= 0:
            break
        inputs = {**place, "group": error_id, "stem": layout.adoption_stem(shard)}
        found, size, *_ = links.run(shard, "page", offset=offset, count=count, exact=True, **inputs)
        ids += found
        offset, count = max(0, offset - size), count - min(count, max(0, size - offset))
    infos = (_look_up(links, i.decode(), ["result", "steps"], cut=PREVIEW_BYTES) for i in ids)
    return [info for info in infos if info]
