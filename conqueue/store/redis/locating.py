"""Finds the shard, and the task, that an id stands for.

An outbox's row whose unique string is taken merges into the holder, and leaves its id as an
*alias*. Only an id that names no task is looked up among those, so other tasks pay nothing.
"""

from collections.abc import Iterator

from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.layout import shard_in_id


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
