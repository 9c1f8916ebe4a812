"""Finds the shard, and the task, that an id stands for.

An outbox's row whose unique string is taken merges into the holder, and leaves its id as an
*alias*. Only an id that names no task is looked up among those, so other tasks pay nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from conqueue.lib.exceptions import StoreError
from conqueue.store.redis.connection.link import Link, ScriptCall
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.layout import shard_in_id

_CALLS_AT_ONCE = 256


class Answer(NamedTuple):
    shard: int
    id: str  # never an alias
    reply: Any


def likely_shard(topology: Topology, task_id: str) -> int:
    """Where the task is, unless it has a user's own id and also a key or a unique string.

    So may an id that a copy has brought, which can also name a shard that only its source had.
    """
    named = shard_in_id(task_id)
    return topology.shard_of(task_id) if named is None else named % len(topology.bases)


def places_of(links: Links, task_id: str) -> Iterator[tuple[int, str]]:
    """The shards where a task may be, each with its id there, the likeliest first."""
    likely = likely_shard(links.topology, task_id)
    yield likely, task_id
    yield from ((shard, task_id) for shard in links.shards if shard != likely)
    if found := resolve(links, task_id):
        yield found


def resolve(link: Link | Links, task_id: str) -> tuple[int, str] | None:
    """The shard and the id of the task that an alias leads to."""
    likely = likely_shard(link.topology, task_id)
    for shard in sorted(link.topology.shards, key=lambda shard: shard != likely):
        if holder := link.run(shard, "alias", id=task_id):
            return shard, holder.decode()
    return None


def ask_about(
    links: Links, ids: Sequence[str], script: str, at_once: int, **inputs: object
) -> list[Answer]:
    """For those of the tasks that exist, in order, in few round trips.

    The script takes `ids`, and has a reply for each, which is empty if the shard lacks that task.
    """
    found: dict[str, Answer] = {}

    def ask(places: Iterable[tuple[int, str]]) -> None:
        by_shard: dict[int, list[str]] = defaultdict(list)
        for shard, task_id in places:
            by_shard[shard].append(task_id)
        calls = [
            ScriptCall(shard, script, {**inputs, "ids": own[start : start + at_once]})
            for shard, own in by_shard.items()
            for start in range(0, len(own), at_once)
        ]
        for call, replies in zip(calls, run_together(links, calls), strict=True):
            for task_id, reply in zip(call.inputs["ids"], replies, strict=True):
                if reply:
                    found[task_id] = Answer(call.shard, task_id, reply)

    likely = {task_id: likely_shard(links.topology, task_id) for task_id in ids}
    ask((shard, task_id) for task_id, shard in likely.items())
    missing = [task_id for task_id in likely if task_id not in found]
    ask((shard, one) for one in missing for shard in links.shards if shard != likely[one])
    merged = _resolve_all(links, [task_id for task_id in missing if task_id not in found])
    ask(merged.values())
    real_ids = (merged[task_id][1] if task_id in merged else task_id for task_id in ids)
    return [found[task_id] for task_id in real_ids if task_id in found]


def run_together(links: Links, calls: Sequence[ScriptCall]) -> list[Any]:
    """In few round trips. One that fails is run again alone, which waits for an outage to end."""
    replies = []
    with links.link() as link:
        for start in range(0, len(calls), _CALLS_AT_ONCE):
            some = calls[start : start + _CALLS_AT_ONCE]
            # Alone, the first also finds out within the usual time whether Redis is there at all.
            replies.append(link.run(some[0].shard, some[0].script, **some[0].inputs))
            for call, reply in zip(some[1:], link.run_many(some[1:]), strict=True):
                is_lost = isinstance(reply, StoreError)
                replies.append(
                    link.run(call.shard, call.script, **call.inputs) if is_lost else reply
                )
    return replies


def _resolve_all(links: Links, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
    chunks = [ids[start : start + 1000] for start in range(0, len(ids), 1000)]
    calls = [ScriptCall(one, "aliases", {"ids": some}) for one in links.shards for some in chunks]
    return {
        task_id: (call.shard, holder.decode())
        for call, holders in zip(calls, run_together(links, calls), strict=True)
        for task_id, holder in zip(call.inputs["ids"], holders, strict=True)
        if holder
    }
