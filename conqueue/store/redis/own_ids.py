"""Keeps a user's own id to one task on a Cluster, where the task's key picks its shard."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from conqueue.lib.exceptions import StoreError
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS, Link, ScriptCall


@contextmanager
def reserved(link: Link, task_id: str, shard: int) -> Iterator[bool]:
    """Gives True if the block may add the task to that shard, or False if it is safely stored.

    A reservation that an error leaves behind lasts for 30 s, since that add may yet arrive. It
    holds up only adds of the id to other shards.
    """
    home, deadline = link.topology.shard_of(task_id), time.monotonic() + link.unsure_patience
    while True:
        try:
            ours = link.run(home, "reserve_id", id=task_id, shard=shard) == shard
            holder = _find(link, task_id)  # only now, or another add could slip in between
        except StoreError as error:
            raise StoreError(str(error)) from None  # it leaves no doubt: nothing was added
        if holder is not None:
            # The add that stored it may not have been confirmed, and this one may be its repeat.
            if link.run(holder, "touch", id=task_id, wait_ms=REPLICA_WAIT_MS):
                break
            continue  # a failover lost the task during that wait, so it must be added again
        if ours:
            break
        if time.monotonic() > deadline:
            raise StoreError(
                f"The task_id {task_id!r} is being added with another key. Try again in 30 s."
            )
        time.sleep(0.01)
    yield holder is None
    if ours:
        with suppress(StoreError):  # the task is stored, and the reservation expires
            link.run(home, "reserve_id", id=task_id, shard=shard, done=True)


def _find(link: Link, task_id: str) -> int | None:
    calls = [
        ScriptCall(shard, "find_id", {"id": task_id}) for shard in range(len(link.topology.bases))
    ]
    for call, reply in zip(calls, link.run_many(calls), strict=True):
        if isinstance(reply, StoreError):
            reply = link.run(call.shard, "find_id", id=task_id)  # this one waits out an outage
        if reply:
            return call.shard
    return None
