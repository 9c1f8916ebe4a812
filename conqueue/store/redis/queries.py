"""Reads tasks and workers for a client."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from conqueue.store.previewing import START_BYTES, preview
from conqueue.store.records import describe_worker
from conqueue.store.redis import dependencies, keys, layout
from conqueue.store.redis.connection.link import ScriptCall
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.locating import ask_about, places_of, run_together
from conqueue.store.redis.reading import read_info, read_record

_PAGE = 250
_PREVIEWS_AT_ONCE = 25  # in one script, which reads each payload whole to cut it
PLACES: Mapping[Status, tuple[str, ...]] = {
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
    links: Links, task_id: str, skip: Collection[str], watcher: str | None = None
) -> TaskInfo | None:
    for shard, real_id in places_of(links, task_id):
        if fields := read_fields(links, shard, real_id, skip, watcher=watcher):
            if not skip and fields["status"] == b"queued" and "blocker" not in fields:
                fields["blocker"] = _find_blocker(links, shard, fields)
            return read_info(real_id, fields, links.settings.max_payload_bytes)
    return None


def read_fields(
    links: Links, shard: int, task_id: str, skip: Collection[str], **inputs: object
) -> dict[str, Any]:
    """Empty if that shard has no such task."""
    return _by_name(links.run(shard, "look_up", id=task_id, skip=dict.fromkeys(skip, 1), **inputs))


def _by_name(reply: list[Any]) -> dict[str, Any]:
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


def all_places(
    links: Links, queue: str, status: Status, shards: Sequence[int] | None = None
) -> list[tuple[int, dict[str, Any]]]:
    """Each shard's places for the queue's tasks of that status, as the scripts take them."""
    shards = links.shards if shards is None else shards
    calls = [ScriptCall(shard, "priorities", {"queue": queue}) for shard in shards]
    levels = run_together(links, calls) if status == "queued" else [()] * len(shards)
    return [
        (shard, {"queue": queue, "place": place, "priority": str(priority) if priority else None})
        for shard, listed in zip(shards, levels, strict=True)
        for place in PLACES[status]
        for priority in sorted([0, *map(int, listed if place == "ready" else ())], reverse=True)
    ]


def task_ids(links: Links, queue: str, status: Status) -> Iterator[str]:
    for shard in links.shards:
        yield from ids_in_shard(links, shard, queue, status)


def ids_in_shard(links: Links, shard: int, queue: str, status: Status) -> Iterator[str]:
    for _, place in all_places(links, queue, status, [shard]):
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
    everywhere = all_places(links, queue, status)

    def listing(shard: int, place: Mapping[str, Any], offset: int, count: int) -> ScriptCall:
        inputs = {**place, "group": error_id, "stem": layout.adoption_stem(shard), "exact": True}
        return ScriptCall(shard, "page", {**inputs, "offset": offset, "count": count})

    sizes, calls = run_together(links, [listing(*one, 0, 0) for one in everywhere]), []
    for (shard, place), (_, size, *_) in zip(everywhere, sizes, strict=True):
        if (share := min(count, size - offset)) > 0:
            calls.append(listing(shard, place, offset, share))
            count -= share
        offset = max(0, offset - size)
    return previews(links, [one.decode() for ids, *_ in run_together(links, calls) for one in ids])


def previews(links: Links, ids: Sequence[str]) -> list[TaskInfo]:
    inputs = {"skip": {"result": 1, "steps": 1}, "cut": START_BYTES}
    infos, max_bytes = [], links.settings.max_payload_bytes
    for _, real_id, reply in ask_about(links, ids, "look_up", _PREVIEWS_AT_ONCE, **inputs):
        fields = _by_name(reply)
        blocker = fields.get("blocker", b"").decode()
        infos.append(preview(read_record(real_id, fields), max_bytes, blocker))
    return infos


def now_ms(links: Links) -> int:
    """Of the node whose clock is ahead."""
    return int(max(run_together(links, [ScriptCall(one, "time", {}) for one in links.shards])))
