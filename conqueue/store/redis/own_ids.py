"""Keeps a user's own id to one task on a Cluster, where the task's key picks its shard."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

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
        touches = [ScriptCall(shard, "touch", {"ids": ids}) for shard, ids in holders.items()]
        stored = {*chain(*_ask(link, touches, REPLICA_WAIT_MS))}
        if not stored.issuperset(chain(*holders.values())):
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
    calls = [
        ScriptCall(n, "reserve_id", {"shards": own, "done": done}) for n, own in by_home.items()
    ]
    return {*chain(*_ask(link, calls))}


def _find(link: Link, ids: Collection[str]) -> dict[int, list[str]]:
    """By shard, those that it has."""
    calls = [ScriptCall(shard, "find_id", {"ids": [*ids]}) for shard in link.topology.shards]
    return {shard: found for shard, found in enumerate(_ask(link, calls)) if found}


def _ask(link: Link, calls: Sequence[ScriptCall], wait_ms: int = 0) -> Iterator[list[str]]:
    """The ids with which each replies. Many go together; a call by itself waits out an outage."""
    replies = link.run_many(calls, wait_ms=wait_ms) if len(calls) > 1 else [None] * len(calls)
    for call, reply in zip(calls, replies, strict=True):
        if not isinstance(reply, list):
            reply = link.run(call.shard, call.script, wait_ms=wait_ms, **call.inputs)
        yield [task_id.decode() for task_id in reply]
