"""Run an application's tasks in a test, with no server and no waiting."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from conqueue.conqueue import Conqueue
from conqueue.lib.platforms import check_can_run_tasks


@contextmanager
def in_memory(app: Conqueue) -> Iterator[Conqueue]:
    """Point the app, and every client and task of it, at a fresh and empty store in memory."""
    config = app.config
    app.reconfigure(REDIS_URL=f"memory://{os.urandom(8).hex()}", SHARDS=None, WAIT_FOR_REPLICAS=0)
    store = app.client()
    try:
        yield app
    finally:
        store.close()
        app.reconfigure(config)


def drain(app: Conqueue, *, max_added: int = 2000) -> int:
    """Run every task in this process, skipping delays and backoff. Returns how many attempts ran.

    Raises ConqueueError if that would never end: a task has no handler, is put off again and
    again, or more than `max_added` tasks are added along the way.
    """
    check_can_run_tasks("drain()")
    from conqueue.worker.draining import drain_queues

    own = app.worker()
    own.adopt_handlers()
    stored = [queue.name for queue in app.client().queues()]
    worker = app.worker([*own.plan().queues, *stored])
    worker.adopt_handlers()
    return drain_queues(worker.plan(), max_added)
