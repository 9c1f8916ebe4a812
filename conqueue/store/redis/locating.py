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
    """Where the task is, unless it has a user's own id and also a key or a unique string."""
    named = shard_in_id(task_id)
    return (
        named if named is not None and named < len(topology.bases) else topology.shard_of(task_id)
    )


def places_of(links: Links, task_id: str) -> Iterator[tuple[int, str]]:
    """The shards where a task may be, each with its id there, the likeliest first."""
    likely = likely_shard(links.topology, task_id)
    yield likely, task_id
    yield from ((shard, task_id) for shard in links.shards if shard != likely)
    if found := resolve(links, task_id):
        yield found


def resolve(link: Link | Links, task_id: str) -> tuple[int, str] | None:
    """The shard and the id of the task that an alias leads to."""
    is_generated = shard_in_id(task_id) is not None
    for shard in [likely_shard(link.topology, task_id)] if is_generated else link.topology.shards:
        if holder := link.run(shard, "alias", id=task_id):
            return shard, holder.decode()
    return None
