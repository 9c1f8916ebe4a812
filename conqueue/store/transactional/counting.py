"""Counts a queue's tasks by status. Nothing here writes."""

from conqueue.lib.records import (
    LISTED,
    QueueStats,
)
from conqueue.store.transactional import queueing, unhandled
from conqueue.store.transactional.work import Work


def queue_names(work: Work) -> list[str]:
    return [name for name, _ in work.scan("queue ", object)]


def count(work: Work, queues: list[str] | None) -> list[QueueStats]:
    names = queue_names(work) if queues is None else sorted(set(queues))
    return [_stats_of(work, queue) for queue in names]


def _stats_of(work: Work, queue: str) -> QueueStats:
    unhandled_id, unhandled_ms = unhandled.first(work, queue)
    # Only a worker fires timers, so with none a task stays scheduled after its time: its rank.
    due_ms = [entry.rank for entry in work.listed(queue, "scheduled", 1)]
    oldest_ms = min(queueing.oldest_ms(work, queue), unhandled_ms, *due_ms)
    return QueueStats(
        name=queue,
        paused=work.rules(queue).is_paused,
        oldest_wait_seconds=(work.now - oldest_ms) / 1000,
        unhandled_id=unhandled_id,
        **{str(status): work.transaction.count(queue, status) for status in LISTED},
    )
