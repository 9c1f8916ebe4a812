"""What a client can do to tasks that are already stored."""

from collections.abc import Iterable, Mapping
from typing import Literal

from conqueue.lib import layout
from conqueue.lib.records import Status
from conqueue.store.redis.connection.pool import Pool
from conqueue.store.redis.queries import PLACES, shards_for


def cancel(pool: Pool, task_id: str, function_ttls: Mapping[str, int], *, hooked: bool) -> bool:
    """`hooked` says that the caller's app has a task_ended hook: see endings.lua."""
    return _change(pool, "cancel", task_id, function_ttls=function_ttls, hooked=hooked)


def retry(pool: Pool, task_id: str) -> bool:
    return _change(pool, "retry", task_id)


def delete_failed(pool: Pool, task_id: str) -> bool:
    return _change(pool, "delete", task_id)


def set_paused(pool: Pool, queue: str, paused: bool) -> None:
    for shard in pool.shards:
        pool.run(shard, "pause", queue=queue, paused=paused)


def retry_failed(pool: Pool, queue: str, **matching: object) -> int:
    """Dependents come second, or they would meet a parent that is still failed."""
    first = sweep(pool, queue, "retry", ["failed"], parents_first=True, **matching)
    return first + sweep(pool, queue, "retry", ["failed"], only_dependents=True, **matching)


def sweep(
    pool: Pool,
    queue: str,
    action: Literal["retry", "purge"],
    statuses: Iterable[Status],
    **matching: object,
) -> int:
    """Act on the tasks that are there when it starts, a few at a time. Returns how many."""
    done = 0
    for place in (place for status in statuses for place in PLACES[status]):
        for shard in pool.shards:
            left = None
            while left is None or left > 0:
                inputs = {"queue": queue, "place": place, "action": action, "left": left}
                stem = layout.adoption_stem(shard)
                count, left = pool.run_once(shard, "sweep", stem=stem, **inputs, **matching)
                done += count
    return done


def _change(pool: Pool, script: str, task_id: str, **inputs: object) -> bool:
    ttls = {name: queue.policy.result_ttl_ms for name, queue in pool.settings.queues.items()}
    for shard in shards_for(pool, task_id):
        reply = pool.run_once(shard, script, id=task_id, queue_ttls=ttls, **inputs)
        if reply != "unknown":
            return bool(reply == "done")
    return False
