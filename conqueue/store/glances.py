"""What a search reads of a task whose whole record is at hand."""

from conqueue.store.contract import Glance
from conqueue.store.records import TaskRecord


def glance_at(task: TaskRecord) -> Glance:
    return Glance(
        task.id,
        task.kind,
        task.payload or b"",
        "" if task.payload else task.function or "",
        task.key or "",
        task.meta or "",
        task.cause if task.errors else "",
    )
