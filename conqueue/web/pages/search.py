"""Finds a task by its id, or the first that match a text. static/search.js asks for more."""

import time
from collections import defaultdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from conqueue import Client, ConfigError, QueueStats, Search, Status, TaskNotFound
from conqueue.client.search import Found
from conqueue.lib.records import LISTED
from conqueue.web.cookies import go
from conqueue.web.injected import AllStats, TheClient
from conqueue.web.pages import rows
from conqueue.web.rendering import address, render

router = APIRouter()
_SECONDS, _MAX_ROWS = 0.1, 50


@router.get("/search")
def search(
    request: Request,
    client: TheClient,
    queues: AllStats,
    q: str = "",
    queue: str | None = None,
    status: Status | Literal[""] = "",
    type: str = "",
    after: str | None = None,
    most: Annotated[int, Query(ge=0, le=_MAX_ROWS)] = _MAX_ROWS,
) -> Response:
    """Only the box at the top, which sends no `queue`, goes straight to the task with that id."""
    deadline, text, type = time.monotonic() + _SECONDS, q.strip(), type.strip()
    if queue is None and after is None and _is_an_id(client, text):
        return go(request, address("/task", id=text))
    asked = {"q": text, "queue": queue or "", "status": status, "type": type}
    if not (text or type):
        return render(request, "search", asked=asked, queues=queues, search=None)
    chosen = [client.queue(queue).stats()] if queue else queues
    names = [one.name for one in chosen]
    search = Search(client._backend, names, text, status or None, type or None, after)
    found, stamps = list[Found](), dict[str, str]()
    while search.next:
        found += (some := search.step())
        stamps |= search.stamps(some)
        if time.monotonic() > deadline:
            break
    tasks = {task.id: task for task in search.previews(found[:most])}
    return render(
        request,
        "search",
        asked=asked,
        queues=queues,
        search=search,
        is_first=after is None,
        rows=[rows.matched(tasks[one.id], one, search.phrase) for one in found if one.id in tasks],
        count=len(found),
        matches=_by_place(found, stamps),
        total=_count(chosen, status),
    )


def _is_an_id(client: Client, text: str) -> bool:
    try:
        return bool(client.get_task(text))
    except (TaskNotFound, ConfigError):
        return False


def _by_place(found: list[Found], stamps: dict[str, str]) -> list[tuple[object, ...]]:
    """Each queue and status, with the id and the stamp of its matches. "-" fits no task."""
    places = defaultdict[tuple[str, str], list[tuple[str, str]]](list)
    for one in found:
        places[one.queue, one.status].append((one.id, stamps.get(one.id, "-")))
    return [(*place, matches) for place, matches in places.items()]


def _count(queues: list[QueueStats], status: str) -> int:
    """Finished tasks are not counted, so there may be more to look at."""
    return sum(getattr(stats, one) for stats in queues for one in LISTED if status in ("", one))
