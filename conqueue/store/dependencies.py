"""Ties tasks to their parents. lua/pieces/dependencies.lua tells the whole story."""

from collections import defaultdict
from collections.abc import Sequence

from conqueue.lib.exceptions import ParentNotFound
from conqueue.lib.layout import shard_in_id
from conqueue.store.link import Link
from conqueue.store.topology import Topology

_CHUNK = 250
# Short, since a supervisor waits it out. What is not confirmed is delivered again.
_REPLICA_WAIT_MS = 200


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


def run_chores(link: Link, shard: int, steps: int) -> None:
    """Do about that many steps now, so that parents are held even while no worker runs."""
    for _ in range(steps // 100 + 20):
        done, targets = link.run(shard, "chores")
        for target in targets:
            deliver(link, shard, int(target))
        if done and not targets:
            return


def deliver(link: Link, source: int, target: int) -> None:
    """Move some messages from one shard to another. Any number of callers may, at once."""
    if messages := link.run(source, "outbox", target=target):
        last = link.run(target, "deliver", *messages, source=source, wait_ms=_REPLICA_WAIT_MS)
        link.run(source, "outbox", target=target, delivered=last.decode())


def read_parents(lines: bytes) -> list[str]:
    return [line.partition(" ")[2] for line in lines.decode().split("\n")[:-1]]
