"""A schedule remembers how the latest of its tasks ended, since the task itself may soon be gone.

That is a note of its own, so that ending a task rewrites nothing that a tick may have in hand.
"""

from conqueue.store.records import LastRun, TaskRecord
from conqueue.store.transactional.work import Work

_MAX_ERROR_BYTES = 500  # as in last_runs.lua


def note(work: Work, task: TaskRecord) -> None:
    """It has just ended."""
    if task.schedule and work.transaction.get(f"schedule {task.schedule}"):
        cause = task.cause.encode()[:_MAX_ERROR_BYTES] if task.status == "failed" else b""
        put(work, task.schedule, LastRun(task.status, work.now, cause.decode(errors="ignore")))


def get(work: Work, name: str) -> LastRun | None:
    return work.get(f"ran {name}", LastRun)


def put(work: Work, name: str, run: LastRun | None) -> None:
    work.put(f"ran {name}", run)
