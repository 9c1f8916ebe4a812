"""Finds the queue that someone means, or the one that they mistyped."""

from collections.abc import Iterable

from conqueue import Client, Queue
from conqueue.cli.output import Exit, Failure
from conqueue.lib.records import LISTED


def existing_queue(client: Client, name: str) -> Queue:
    queue = client.queue(name)
    if not is_known(client, queue):
        hint = suggestion(name, (one.name for one in client.queues()))
        fix = hint or "`conqueue info` lists the queues."
        raise Failure(f"There is no queue {name!r}. {fix}", Exit.NOT_FOUND)
    return queue


def is_known(client: Client, queue: Queue) -> bool:
    stats = queue.stats()
    if stats.paused or any(getattr(stats, status) for status in LISTED):
        return True
    return any(one.name == queue.name for one in client.stats())


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question that names the nearest, or "" if none is near."""
    from difflib import get_close_matches

    by_folded = {one.casefold(): one for one in known}
    near = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.7)
    return f"Did you mean {by_folded[near[0]]!r}?" if near else ""
