"""Keeps a user's own id to one task on a Cluster, where the task's key picks its shard."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from conqueue.lib.exceptions import StoreError
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS, Link, ScriptCall


@contextmanager
def reserved(link: Link, shards: Mapping[str, int]) -> Iterator[set[str]]:
    """Gives the ids that are safely stored already. The block may add each other to its shard.

    A reservation that an error leaves behind lasts for 30 s, since that add may yet arrive. It
    holds up only adds of the id to other shards.
    """
    deadline = time.monotonic() + link.unsure_patience
    while True:
        try:
            others = _reserve(link, shards)
            holders = _find(link, shards)  # only now, or another add could slip in between
        except StoreError as error:
            raise StoreError(str(error)) from None  # it leaves no doubt: nothing was added
        # The add that stored one may not have been confirmed, and this one may be its repeat.
        stored = {
            task_id.decode()
            for shard, ids in holders.items()
            for task_id in link.run(shard, "touch", ids=ids, wait_ms=REPLICA_WAIT_MS)
        }
        if not stored.issuperset(task_id for ids in holders.values() for task_id in ids):
            continue  # a failover lost a task during that wait, so it must be added again
        if others <= stored:
            break
        if time.monotonic() > deadline:
            raise StoreError(
                f"The task_id {min(others - stored)!r} is being added with another key. Try again "
                "in 30 s."
            )
        time.sleep(0.01)
    yield stored
    with suppress(StoreError):  # the tasks are stored, and the reservations expire
        _reserve(link, shards, done=True)


def _reserve(link: Link, shards: Mapping[str, int], done: bool | None = None) -> set[str]:
    """Returns those that are reserved for another shard."""
    by_home: dict[int, dict[str, int]] = defaultdict(dict)
    for task_id, shard in shards.items():
        by_home[link.topology.shard_of(task_id)][task_id] = shard
    return {
        task_id.decode()
        for home, own in by_home.items()
        for task_id in link.run(home, "reserve_id", shards=own, done=done)
    }


def _find(link: Link, ids: Collection[str]) -> dict[int, list[str]]:
    """By shard, those that it has."""
    calls = [ScriptCall(shard, "find_id", {"ids": [*ids]}) for shard in link.topology.shards]
    holders = {}
    for call, reply in zip(calls, link.run_many(calls), strict=True):
        if isinstance(reply, StoreError):
            reply = link.run(call.shard, "find_id", **call.inputs)  # this one waits out an outage
        if reply:
            holders[call.shard] = [task_id.decode() for task_id in reply]
    return holders
