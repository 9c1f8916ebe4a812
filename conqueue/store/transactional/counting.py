"""Counts a queue's tasks by status. Nothing here writes."""

from conqueue.lib.records import (
    LISTED,
    QueueStats,
)
from conqueue.store.transactional import queueing
from conqueue.store.transactional.work import Work


def queue_names(work: Work) -> list[str]:
    return [name for name, _ in work.scan("queue ", object)]


def count(work: Work, queues: list[str] | None) -> list[QueueStats]:
    return [
        QueueStats(
            name=queue,
            paused=work.rules(queue).is_paused,
            oldest_wait_seconds=(work.now - queueing.oldest_ms(work, queue)) / 1000,
            unhandled_id=None,
            **{str(status): work.transaction.count(queue, status) for status in LISTED},
        )
        for queue in (queue_names(work) if queues is None else sorted(set(queues)))
    ]
