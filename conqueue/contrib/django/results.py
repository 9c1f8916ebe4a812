"""Our record of a task, as Django's."""

from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from conqueue import TaskInfo

# In meta, for what the store would otherwise not keep.
RUN_AFTER, TASK_NAME = "run_after", "django_task"
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys(["failed", "cancelled", "expired"], TaskResultStatus.FAILED),
}


def stored_result(task: Task, info: TaskInfo, alias: str) -> TaskResult:
    as_added = {"priority": info.priority, "run_after": _run_after(info.meta)}
    task = changed(task, queue_name=info.queue, backend=alias, **as_added)
    # Django counts attempts by this list. Only some errors are kept, and with them their workers.
    workers = {error.attempt: error.worker for error in info.errors} | {info.attempts: info.worker}
    return amend(
        new_result(task, info.id, info.data or {}, alias, info.added_at),
        status=_STATUSES.get(info.status, TaskResultStatus.READY),
        started_at=_local(info.first_started_at),
        last_attempted_at=_local(info.started_at),
        finished_at=_local(info.ended_at),
        errors=[
            TaskError(exception_class_path=e.class_path, traceback=e.traceback or str(e))
            for e in info.errors
        ]
        + _reason_if_unfinished(info),
        worker_ids=[workers.get(attempt + 1) or "" for attempt in range(info.attempts)],
        _return_value=info.result,
    )


def _reason_if_unfinished(info: TaskInfo) -> list[TaskError]:
    """Django has only FAILED for these, and its users expect a failed task to have an error."""
    if info.status not in ("cancelled", "expired"):
        return []
    kind = "TaskCancelled" if info.status == "cancelled" else "TaskFailed"
    text = f"{kind}: The task {'was cancelled' if info.status == 'cancelled' else 'expired'}."
    return [TaskError(exception_class_path=f"conqueue.{kind}", traceback=text)]


def new_result(
    task: Task, task_id: str, call: Mapping[str, Any], alias: str, added_at: datetime | None
) -> TaskResult:
    return TaskResult(
        task=task,
        id=task_id,
        status=TaskResultStatus.READY,
        enqueued_at=_local(added_at),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call.get("args") or [],
        kwargs=call.get("params") or {},
        backend=alias,
        errors=[],
        worker_ids=[],
    )


def amend(result: TaskResult, **changes: object) -> TaskResult:
    """In place, as Django's own backends do, though the class is frozen."""
    for name, value in changes.items():
        object.__setattr__(result, name, value)
    return result


def changed(task: Task, **changes: object) -> Task:
    """`using`, without its check: a task that is stored stays readable if QUEUES has changed."""
    twin = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(twin, field.name, changes.get(field.name, getattr(task, field.name)))
    return twin


def _run_after(meta: Mapping[str, Any]) -> datetime | None:
    try:
        return datetime.fromisoformat(meta[RUN_AFTER])
    except (KeyError, TypeError, ValueError):  # the application writes to meta too
        return None


def _local(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())  # type: ignore[no-any-return]
