"""Our record of a task, as Django's."""

from datetime import datetime

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from conqueue import TaskInfo

RUN_AFTER = "run_after"  # in meta
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys(["failed", "cancelled", "expired"], TaskResultStatus.FAILED),
}


def to_result(task: Task, info: TaskInfo, alias: str) -> TaskResult:
    run_after = info.meta.get(RUN_AFTER) and datetime.fromisoformat(info.meta[RUN_AFTER])
    call = info.data or {}
    # Django counts attempts by this list. Only some errors are kept, and with them their workers.
    workers = {error.attempt: error.worker for error in info.errors} | {info.attempts: info.worker}
    result = TaskResult(
        task=task.using(queue_name=info.queue, backend=alias, run_after=run_after),
        id=info.id,
        status=_STATUSES.get(info.status, TaskResultStatus.READY),
        enqueued_at=_local(info.added_at),
        started_at=_local(info.first_started_at),
        last_attempted_at=_local(info.started_at),
        finished_at=_local(info.ended_at),
        args=call.get("args") or [],
        kwargs=call.get("params") or {},
        backend=alias,
        errors=[
            TaskError(exception_class_path=e.class_path, traceback=e.traceback or str(e))
            for e in info.errors
        ],
        worker_ids=[workers.get(attempt + 1) or "" for attempt in range(info.attempts)],
    )
    object.__setattr__(result, "_return_value", info.result)  # as Django's own backends do
    return result


def _local(moment: datetime | None) -> datetime | None:
    return moment if moment is None or settings.USE_TZ else timezone.make_naive(moment)
