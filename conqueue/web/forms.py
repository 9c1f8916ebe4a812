"""What the dashboard's forms post to. Each goes back to a page, with a notice."""

from fastapi import APIRouter, Request, Response

from conqueue.lib.text import counted
from conqueue.web.actions import QueueAction, TaskAction, act_on_queue, act_on_task, add_from_fields
from conqueue.web.cookies import go
from conqueue.web.injected import Fields, TheClient
from conqueue.web.inputs import read_json
from conqueue.web.rendering import link
from conqueue.web.requests import root

router = APIRouter(include_in_schema=False)

_QUEUE_NOTICES = {
    "pause": "Paused {queue}.",
    "resume": "Resumed {queue}.",
    "purge": "Deleted {tasks} from {queue}.",
    "delete-failed": "Deleted {tasks} from {queue}.",
    "retry": "Retried {tasks} in {queue}.",
}
_TASK_NOTICES = {
    "cancel": "Cancelled the task.",
    "retry": "Retried the task.",
    "delete": "Deleted the task.",
}


@router.post("/do/queue/{action}")
def change_queue(
    request: Request, client: TheClient, action: QueueAction, fields: Fields
) -> Response:
    back, queue = fields.pop("back", "/"), fields.pop("queue", "")
    count = act_on_queue(client, queue, action, fields)
    return go(request, back, _QUEUE_NOTICES[action].format(queue=queue, tasks=counted(count)))


@router.post("/do/task/{action}")
def change_task(
    request: Request, client: TheClient, action: TaskAction, fields: Fields
) -> Response:
    done = act_on_task(client, fields.get("id", ""), action)
    notice = _TASK_NOTICES[action] if done else "Nothing was done: the task had moved on."
    return go(request, fields.get("back", "/"), notice)


@router.post("/do/add")
def add_task(request: Request, client: TheClient, fields: Fields) -> Response:
    queue, name = fields.pop("queue", ""), str(fields.pop("type", "")).strip()
    text = str(fields.pop("json", "")).strip() or "null"
    value = read_json("The payload", text)
    work = (
        {"type": name, "args" if isinstance(value, list) else "params": value}
        if name
        else {"data": value}
    )
    task_id = add_from_fields(client, queue, fields | work)
    return go(
        request, link(request, "/task", id=task_id).removeprefix(root(request)), "Added the task."
    )


@router.post("/do/run")
def run_schedule(request: Request, client: TheClient, fields: Fields) -> Response:
    client.run_schedule(name := str(fields.get("name", "")))
    return go(request, "/schedules", f"Added a task for {name}.")
