"""The JSON API."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Response

from conqueue import Client, ConfigError, Queue, Status, TaskInfo
from conqueue.lib import http_tasks, masking, values
from conqueue.lib.options import OPTION_NAMES
from conqueue.web import schemas, streams
from conqueue.web.actions import (
    QueueAction,
    TaskAction,
    act_on_queue,
    act_on_task,
    act_on_tasks,
    add_from_fields,
    send_from_fields,
)
from conqueue.web.injected import AllStats, Fields, TheClient
from conqueue.web.inputs import read_call_fields, read_task_options
from conqueue.web.requests import reply

router = APIRouter()
_LOOKED_AT_ONCE = 1000  # at least, by one request of a search


@router.get("/healthz", summary="Whether this server is up. It needs no token and no store")
async def healthz() -> Response:
    return reply({"status": "ok"})


@router.post("/", status_code=202, summary="Add an HTTP task", openapi_extra=schemas.HTTP_TASK)
def add_http_task(client: TheClient, fields: Fields) -> Response:
    values.check_names("field", fields, ["url", "params", "callback", "queue", *OPTION_NAMES])
    request = {name: fields.pop(name, None) for name in ("url", "params", "callback")}
    return reply({"id": client.add_http_task(**request, **read_task_options(fields)).id}, 202)


@router.post(
    "/api/queues/{queue:path}/tasks",
    status_code=202,
    summary="Add a task",
    openapi_extra=schemas.TASK,
)
def add_task(client: TheClient, queue: str, fields: Fields) -> Response:
    return reply({"id": add_from_fields(client, queue, read_call_fields(fields))}, 202)


@router.get("/api/tasks", summary="Search every queue")
def search_tasks(
    client: TheClient,
    search: str,
    status: Status | Literal[""] = "",
    type: str = "",
    after: str = "",
    next: str = "",
) -> Response:
    """While the answer has a `next`, pass that as `after` or `next` to go on."""
    return _search(client, search, status, type, after or next)


@router.post(
    "/api/tasks/{action}",
    summary="Retry, run now, cancel or delete many tasks",
    openapi_extra=schemas.IDS,
)
def change_tasks(client: TheClient, action: TaskAction, fields: Fields) -> Response:
    """`tasks` counts those that were in a state for it."""
    return reply({"tasks": act_on_tasks(client, action, fields)})


@router.get("/api/tasks/{task_id:path}/stream", summary="A task's events, as server-sent events")
def stream_task(
    client: TheClient, task_id: str, after: int = 0, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """From the offset in `Last-Event-ID`, or else in `after`. 204 says that no more will come."""
    offset = values.whole("Last-Event-ID" if last_event_id else "after", last_event_id or after)
    return streams.respond(client.handle(task_id), offset, is_reconnect=bool(last_event_id))


@router.get("/api/tasks/{task_id:path}", summary="A task, with its status, result and errors")
def get_task(client: TheClient, task_id: str) -> Response:
    info = client.handle(task_id).info()
    return reply(masking.throughout(info) if _is_http(info) else info)


@router.post(
    "/api/tasks/{task_id:path}/send", summary="Send a message", openapi_extra=schemas.MESSAGE
)
def send_message(client: TheClient, task_id: str, fields: Fields) -> Response:
    """`is_new` is false if a message of that name and id was sent before."""
    return reply({"is_new": send_from_fields(client, task_id, fields)})


@router.post(
    "/api/tasks/{task_id:path}/{action}", summary="Retry, run now, cancel or delete a task"
)
def change_task(client: TheClient, task_id: str, action: TaskAction, fields: Fields) -> Response:
    """`done` is false if the task was in no state for it. A retry takes `from_step`."""
    values.check_names("field", fields if action == "retry" else (), ["from_step"])
    return reply({"done": act_on_task(client, task_id, action, fields.get("from_step"))})


@router.get("/api/groups/{group_id}", summary="A group's status, and its members by theirs")
def get_group(client: TheClient, group_id: str) -> Response:
    return reply(client.get_group(group_id).stats())


@router.get("/api/queues", summary="Every queue, with its counts by status")
def list_queues(queues: AllStats) -> Response:
    return reply(queues)


@router.get("/api/queues/{queue:path}/tasks", summary="A page of a queue's tasks, or a search")
def list_tasks(
    client: TheClient,
    queue: str,
    status: Status | Literal[""] = "",
    offset: int = 0,
    count: int = 50,
    group: str | None = None,
    search: str | None = None,
    type: str = "",
    after: str = "",
    next: str = "",
) -> Response:
    """Each task's `data` is only the start of its JSON, as text.

    A page is a list, by default of queued tasks. A search answers as that of every queue does.
    """
    if search is not None:
        if offset or group is not None:
            raise ConfigError("A search takes no `offset` or `group`. Go on with its `next`.")
        return _search(client.queue(queue), search, status, type, after or next)
    if type or after or next:
        raise ConfigError("`type`, `after` and `next` go with `search`, which may be empty.")
    tasks = client.queue(queue).page(status or "queued", offset=offset, count=count, group=group)
    return reply(_listed(tasks))


@router.get("/api/queues/{queue:path}/failures", summary="A queue's failed tasks, grouped by error")
def list_failures(client: TheClient, queue: str, limit: int = 100) -> Response:
    return reply(masking.throughout(client.queue(queue).failures(limit)))


@router.get("/api/queues/{queue:path}/retried", summary="The last hour's errors that were retried")
def list_retried(client: TheClient, queue: str) -> Response:
    return reply(masking.throughout(client.queue(queue).retried_errors()))


@router.get("/api/queues/{queue:path}/activity", summary="A queue's rate, history and totals")
def get_activity(client: TheClient, queue: str) -> Response:
    return reply(client.queue(queue).activity())


@router.post(
    "/api/queues/{queue:path}/{action}",
    summary="Pause, resume or purge a queue; retry or delete its failed tasks",
    openapi_extra=schemas.FILTERS,
)
def change_queue(client: TheClient, queue: str, action: QueueAction, fields: Fields) -> Response:
    """Filters: `status` for purge, `error` or `group` for retry, `group` for delete-failed.

    With `until`, each of those leaves the tasks that have come since that time.
    """
    return reply({"tasks": act_on_queue(client, queue, action, fields)})


@router.get("/api/workers", summary="The living workers, with what their children run")
def list_workers(client: TheClient) -> Response:
    return reply(client.workers())


@router.get("/api/schedules", summary="The schedules, with their last and next runs")
def list_schedules(client: TheClient) -> Response:
    return reply(masking.throughout(client.schedules()))


@router.post("/api/schedules/{name:path}/run", status_code=202, summary="Run a schedule now")
def run_schedule(client: TheClient, name: str) -> Response:
    return reply({"id": client.run_schedule(name).id}, 202)


def _search(
    among: Client | Queue, text: str, status: Status | Literal[""], type: str, after: str
) -> Response:
    search = among.search(text, status=status or None, type=type or None, after=after or None)
    matches = []
    while search.next and search.looked_at < _LOOKED_AT_ONCE:
        matches += search.step()
    tasks = _listed(search.previews(matches))
    return reply({"tasks": tasks, "looked_at": search.looked_at, "next": search.next})


def _listed(tasks: Iterable[TaskInfo]) -> list[Any]:
    return [masking.in_preview(task) if _is_http(task) else task for task in tasks]


def _is_http(task: TaskInfo) -> bool:
    """Any other task's data and result are its program's, and go back as they came."""
    return task.type in (http_tasks.REQUEST, http_tasks.ENDED)
