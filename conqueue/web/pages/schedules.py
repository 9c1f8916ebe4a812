"""The schedules, with their last and next runs."""

from fastapi import APIRouter, Request, Response

from conqueue.web.injected import TheClient
from conqueue.web.pages.asking import has, now, previews
from conqueue.web.pages.hold_ups import is_overdue
from conqueue.web.rendering import render

router = APIRouter()
_MAX_SCHEDULES = 200


@router.get("/schedules")
def schedules(request: Request, client: TheClient) -> Response:
    if not has(client, "schedules"):
        return render(request, "schedules", schedules=None, cut=False)
    moment, found = now(client), client.schedules(_MAX_SCHEDULES)
    return render(
        request,
        "schedules",
        schedules=found,
        cut=len(found) == _MAX_SCHEDULES,
        overdue={one.name for one in found if is_overdue(one, moment)},
        tasks=previews(client, (one.last_task_id for one in found)),
    )
