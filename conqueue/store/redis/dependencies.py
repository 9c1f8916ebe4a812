"""Ties tasks to their parents. dependencies.lua tells the whole story."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from conqueue.lib.exceptions import ParentNotFound, StoreError
from conqueue.store.redis.connection.link import Link, ScriptCall
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.layout import shard_in_id

_CHUNK = 250
# Short, since a supervisor waits it out. What is not confirmed is delivered again.
_REPLICA_WAIT_MS = 200

Way = tuple[int, int]  # from one shard to another


def likely_shard(topology: Topology, task_id: str) -> int:
    """Where the task is, unless it has a user's own id and also a key or a unique string."""
    named = shard_in_id(task_id)
    return (
        named if named is not None and named < len(topology.bases) else topology.shard_of(task_id)
    )


def expect(link: Link, parents: Sequence[str]) -> bytes:
    """Check that the parents exist, and keep them for a minute. Returns "SHARD ID" lines."""
    found: dict[str, int] = {}

    def look(shard: int, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _CHUNK):
            present = link.run(shard, "expect", ids=ids[start : start + _CHUNK])
            found.update(dict.fromkeys(map(bytes.decode, present), shard))

    by_shard: dict[int, list[str]] = defaultdict(list)
    for parent in dict.fromkeys(parents):
        by_shard[likely_shard(link.topology, parent)].append(parent)
    for shard, ids in by_shard.items():
        look(shard, ids)
    for shard in range(len(link.topology.bases)):
        look(
            shard,
            [
                p
                for likely, ids in by_shard.items()
                if likely != shard
                for p in ids
                if p not in found
            ],
        )
    for parent in parents:
        if parent not in found:
            raise ParentNotFound(
                f"depends_on names {parent!r}, which is unknown or whose result is gone."
            )
    return "".join(f"{found[parent]} {parent}\n" for parent in parents).encode()


def run_deferred(link: Link, shard: int, steps: int) -> None:
    """Do about that many steps now, so that parents are held even while no worker runs."""
    for _ in range(steps // 100 + 20):
        done, targets = link.run(shard, "run_deferred")
        for error in deliver(link, [(shard, int(target)) for target in targets]).values():
            raise error
        if done and not targets:
            return


def deliver(link: Link, ways: Sequence[Way]) -> dict[Way, StoreError]:
    """Move some messages along each way. Any number of callers may, at once.

    Returns the ways that failed.
    """
    errors: dict[Way, StoreError] = {}

    def run(calls: dict[Way, ScriptCall], wait_ms: int = 0) -> dict[Way, Any]:
        replies = dict(zip(calls, link.run_many([*calls.values()], wait_ms=wait_ms), strict=True))
        errors.update({way: r for way, r in replies.items() if isinstance(r, StoreError)})
        return {way: reply for way, reply in replies.items() if reply and way not in errors}

    read = run({way: ScriptCall(way[0], "outbox", {"target": way[1]}) for way in ways})
    calls = {way: ScriptCall(way[1], "deliver", {"source": way[0]}, read[way]) for way in read}
    done = {way: last.decode() for way, last in run(calls, _REPLICA_WAIT_MS).items()}
    run(
        {
            way: ScriptCall(way[0], "outbox", {"target": way[1], "delivered": done[way]})
            for way in done
        }
    )
    return errors


def read_parents(lines: bytes) -> list[str]:
    return [line.partition(" ")[2] for line in lines.decode().split("\n")[:-1]]
