"""One queue: its tasks by status, its functions and its history."""

import difflib
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from conqueue import Status
from conqueue.lib.records import FINISHED, LISTED
from conqueue.web.charts import Span, make_charts
from conqueue.web.injected import TheClient, get_stats
from conqueue.web.pages import rows
from conqueue.web.pages.asking import now
from conqueue.web.pages.hold_ups import describe_queue
from conqueue.web.rendering import render

router = APIRouter()
PAGE_SIZE = 25
_MAX_FINISHED_PAGES = 200  # each page reads past all before it; a search goes further


@router.get("/queue")
def queue(
    request: Request,
    client: TheClient,
    name: str,
    status: Status = "queued",
    group: str | None = None,
    page: Annotated[int, Query(ge=1, le=10**7)] = 1,
    span: Span = "hour",
) -> Response:
    handle, until = client.queue(name), now(client)
    stats = handle.stats()
    if not any(getattr(stats, one) for one in (*LISTED, "paused")):
        _check_that_it_exists(request, name)
    row = describe_queue(client, stats, client.workers())
    group = (group or None) if status == "failed" else None
    page = min(page, _MAX_FINISHED_PAGES) if status in FINISHED else page
    tasks = handle.page(status, offset=(page - 1) * PAGE_SIZE, count=PAGE_SIZE, group=group)
    chosen = {one.id: one for one in handle.failures(1000)}.get(group) if group else None
    pages = None
    if status in LISTED and (chosen or not group):
        pages = max(1, -(-(chosen.count if chosen else getattr(stats, status)) // PAGE_SIZE))
    may_go_on = len(tasks) == PAGE_SIZE and (status in LISTED or page < _MAX_FINISHED_PAGES)
    return render(
        request,
        "queue",
        row=row,
        status=status,
        group=group,
        chosen=chosen,
        rows=[*map(rows.listed, tasks)],
        page=page,
        pages=pages,
        has_next=page < pages if pages else may_go_on,
        until=until,
        charts=make_charts([row.activity], span) if row.activity else [],
        span=span,
    )


def _check_that_it_exists(request: Request, name: str) -> None:
    """A misspelt name would look like a queue that is healthy and empty."""
    if name not in (known := [stats.name for stats in get_stats(request)]):
        near = difflib.get_close_matches(name.lower(), known, 1)
        raise HTTPException(
            404,
            f"There is no queue {name}: no task has been added to it, and no worker has served it."
            + (f" Did you mean {near[0]}?" if near else ""),
        )
