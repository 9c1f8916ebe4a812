"""The dashboard's pages."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from conqueue import (
    Activity,
    Client,
    FailureGroup,
    QueueStats,
    Status,
    Task,
    TaskNotFound,
    WorkerInfo,
)
from conqueue.lib.history import seconds_to_empty
from conqueue.store import Part
from conqueue.web.charts import Chart, make_charts
from conqueue.web.injected import AllStats, TheClient
from conqueue.web.rendering import render

router = APIRouter(include_in_schema=False)
Span = Literal["hour", "day"]
PageNumber = Annotated[int, Query(ge=1, le=10**7)]

PAGE_SIZE = 25
_MAX_GROUPS, _MAX_SCHEDULES, _MAX_PARENTS = 100, 200, 25
_BEHIND_SECONDS = 10


@dataclass(frozen=True)
class QueueRow:
    stats: QueueStats
    activity: Activity | None  # None if the store lacks the part "insight"
    hold_up: str | None

    @property
    def seconds_to_empty(self) -> float | None:
        return seconds_to_empty(self.stats, self.activity.per_second) if self.activity else None


@router.get("/")
def overview(
    request: Request, client: TheClient, queues: AllStats, span: Span = "hour"
) -> Response:
    workers = client.workers()
    rows = [_describe(client, stats, workers) for stats in queues]
    groups = _failure_groups(client, queues, 20)
    return render(
        request,
        "overview",
        rows=sorted(rows, key=lambda row: row.hold_up is None),
        workers=workers,
        unread_lists=request.app.state.queues.unread_lists,
        unread_lists_error=request.app.state.queues.unread_lists_error,
        groups=sorted(groups, key=lambda group: group.first_at, reverse=True)[:5],
        retried=_retried_errors(client, queues)[:5],
        charts=_charts(client, rows, span),
        span=span,
    )


@router.get("/queue")
def queue(
    request: Request,
    client: TheClient,
    name: str,
    status: Status = "queued",
    group: str | None = None,
    page: PageNumber = 1,
    span: Span = "hour",
) -> Response:
    handle = client.queue(name)
    row = _describe(client, handle.stats(), client.workers())
    tasks = handle.page(status, offset=(page - 1) * PAGE_SIZE, count=PAGE_SIZE, group=group)
    chosen = (
        next((one for one in handle.failures(1000) if one.id == group), None) if group else None
    )
    total = (chosen.count if chosen else len(tasks)) if group else getattr(row.stats, status)
    return render(
        request,
        "queue",
        row=row,
        status=status,
        group=group,
        chosen=chosen,
        tasks=tasks,
        page=page,
        pages=max(1, -(-total // PAGE_SIZE)),
        charts=_charts(client, [row], span),
        span=span,
    )


@router.get("/failures")
def failures(request: Request, client: TheClient, queues: AllStats) -> Response:
    failing = [
        (stats, _failure_groups(client, [stats], _MAX_GROUPS)) for stats in queues if stats.failed
    ]
    failing.sort(key=lambda pair: pair[1][0].last_at.timestamp() if pair[1] else 0, reverse=True)
    return render(request, "failures", failing=failing, retried=_retried_errors(client, queues))


@router.get("/task")
def task(request: Request, client: TheClient, id: str) -> Response:
    handle = client.handle(id)
    info, parents = handle.info(), handle.dependencies()
    shown = [(parent.id, _status_of(parent)) for parent in parents[:_MAX_PARENTS]]
    return render(request, "task", task=info, parents=shown, more_parents=len(parents) - len(shown))


@router.get("/workers")
def workers(request: Request, client: TheClient) -> Response:
    return render(request, "workers", workers=client.workers())


@router.get("/schedules")
def schedules(request: Request, client: TheClient) -> Response:
    found = client.schedules(_MAX_SCHEDULES) if _has(client, "schedules") else None
    return render(request, "schedules", schedules=found, cut=len(found or ()) == _MAX_SCHEDULES)


def _has(client: Client, part: Part) -> bool:
    return part in client._store.parts


def _charts(client: Client, rows: Sequence[QueueRow], span: Span) -> list[Chart]:
    if not _has(client, "insight"):
        return []
    return make_charts([getattr(row.activity, span) for row in rows])


def _describe(client: Client, stats: QueueStats, workers: Sequence[WorkerInfo]) -> QueueRow:
    activity = client.queue(stats.name).activity() if _has(client, "insight") else None
    return QueueRow(stats, activity, _hold_up(client, stats, workers))


def _hold_up(client: Client, stats: QueueStats, workers: Sequence[WorkerInfo]) -> str | None:
    """Why the queue is behind, if it is."""
    if stats.paused:
        return "Paused"
    if stats.queued and not any(stats.name in worker.queues for worker in workers):
        return "No worker serves it"
    if stats.oldest_wait_seconds < _BEHIND_SECONDS:
        return None
    for first in client.queue(stats.name).page(count=1):
        with suppress(TaskNotFound):
            if reason := client.handle(first.id).info().waiting_for:
                return f"Waits for {reason}"
    return "Its workers are all busy" if stats.running else "Its workers are busy with other queues"


def _failure_groups(client: Client, queues: Sequence[QueueStats], most: int) -> list[FailureGroup]:
    if not _has(client, "insight"):
        return []
    return [
        one for stats in queues if stats.failed for one in client.queue(stats.name).failures(most)
    ]


def _retried_errors(client: Client, queues: Sequence[QueueStats]) -> list[FailureGroup]:
    """The newest first."""
    if not _has(client, "insight"):
        return []
    found = (group for stats in queues for group in client.queue(stats.name).retried_errors())
    return sorted(found, key=lambda group: group.first_at, reverse=True)[:_MAX_GROUPS]


def _status_of(task: Task[object]) -> str:
    try:
        return task.status()
    except TaskNotFound:
        return "gone"
