"""What a client can do to tasks that are already stored."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Literal

from conqueue.lib.exceptions import StoreError
from conqueue.lib.records import Status
from conqueue.store.redis import layout, messages
from conqueue.store.redis.connection.link import ScriptCall, raise_first
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.locating import places_of
from conqueue.store.redis.queries import all_places

_SWEPT_AT_ONCE = 250  # as in sweep.lua
_CANCEL_STEPS = 5000  # that the caller does itself, for children and members


def cancel(
    links: Links, task_id: str, function_ttls_ms: Mapping[str, int], *, hooked: bool
) -> bool:
    return _change(links, "cancel", task_id, function_ttls=function_ttls_ms, hooked=hooked)


def retry(links: Links, task_id: str, from_step: str | None = None) -> bool:
    return _change(links, "change_failed", task_id, retries=True, from_step=from_step)


def delete(links: Links, task_id: str) -> bool:
    return _change(links, "change_failed", task_id)


def run_now(links: Links, task_id: str) -> bool:
    return _change(links, "run_now", task_id)


def save(links: Links, claim: str, task_id: str, field: str, value: bytes) -> bool:
    shard, name, _ = layout.read_claim(claim)
    inputs = {"id": task_id, "claim": name, "field": field}
    with links.link() as link:
        (reply,) = raise_first(link.run_many([ScriptCall(shard, "update", inputs, [value])]))
    return bool(reply == b"updated")


def set_paused(links: Links, queue: str, paused: bool) -> None:
    for shard in links.shards:
        links.run(shard, "pause", queue=queue, paused=paused)


def retry_failed(
    links: Links, queue: str, error: str | None, error_id: str | None, until_ms: int | None = None
) -> int:
    """Dependents come second, or they would meet a parent that is still failed."""
    matching = {"error": error, "group": error_id}
    first = _sweep(links, queue, "retry", ["failed"], parents_first=True, **matching)
    sweep = partial(_sweep, links, queue, "retry", ["failed"], only_dependents=True, **matching)
    left = dependents = sweep()
    # One whose parent came in a later script has failed again. Go round while that helps.
    while dependents > _SWEPT_AT_ONCE and 0 < (again := sweep()) < left:
        left = again
    return first + dependents


def purge(
    links: Links,
    queue: str,
    statuses: Iterable[Status],
    error_id: str | None,
    until_ms: int | None = None,
    *,
    hooked: bool,
) -> int:
    return _sweep(links, queue, "purge", statuses, group=error_id, hooked=hooked)


def _sweep(
    links: Links,
    queue: str,
    action: Literal["retry", "purge"],
    statuses: Iterable[Status],
    **matching: object,
) -> int:
    """Act on the tasks that are there when it starts, a few at a time. Returns how many."""
    done = 0
    for status, shard in product(statuses, links.shards):
        for _, place in all_places(links, queue, status, [shard]):
            left = None
            while left is None or left > 0:
                inputs = {**place, "action": action, "left": left}
                stem = layout.adoption_stem(shard)
                count, left = links.run_once(shard, "sweep", stem=stem, **inputs, **matching)
                done += count
    return done


def _change(links: Links, script: str, task_id: str, **inputs: object) -> bool:
    ttls = {name: queue.policy.result_ttl_ms for name, queue in links.settings.queues.items()}
    for shard, real_id in places_of(links, task_id):
        reply = links.run_once(shard, script, id=real_id, queue_ttls=ttls, **inputs)
        if reply == "no such step":
            raise KeyError(inputs["from_step"])
        if reply == "begun":
            with links.link() as link, suppress(StoreError):  # any worker can do the rest
                messages.run_deferred(link, shard, _CANCEL_STEPS)
        if reply != "unknown":
            return reply in ("done", "begun")
    return False
