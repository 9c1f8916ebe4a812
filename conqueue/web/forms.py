"""What the dashboard's forms post to. Each goes back to a page, and says what it has done."""

from collections.abc import Collection
from typing import Any

from fastapi import APIRouter, Request, Response

from conqueue import ConfigError, TaskInfo
from conqueue.client import stamps
from conqueue.lib import phrasing
from conqueue.lib.payloads import Call
from conqueue.lib.records import Change
from conqueue.lib.text import counted, without_passwords
from conqueue.web.actions import QueueAction, act_on_queue, add_from_fields
from conqueue.web.cookies import go
from conqueue.web.injected import Fields, TheClient
from conqueue.web.inputs import read_json
from conqueue.web.once import OnceRoute, in_one_step
from conqueue.web.pages.asking import previews
from conqueue.web.rendering import address
from conqueue.web.requests import reply

router = APIRouter(include_in_schema=False, route_class=OnceRoute)

_DONE = {
    "pause": "Paused {queue}.",
    "resume": "Resumed {queue}.",
    "purge": "Deleted {tasks} from {queue}{about}.",
    "delete-failed": "Deleted {tasks} from {queue}{about}.",
    "delete": "Deleted {tasks} from {queue}{about}.",
    "retry": "Retried {tasks} in {queue}{about}.",
    "run_now": "Queued {tasks} in {queue}{about}.",
    "cancel": "Cancelled {tasks} in {queue}{about}.",
}
_CHOSEN = "task "  # starts the name of a field that chooses one
_MOVED_ON = "Nothing was done: the task had moved on."


@router.post("/do/queue/{action}")
def change_queue(
    request: Request, client: TheClient, action: QueueAction, fields: Fields
) -> Response:
    """`about` is how the page described the error of a group."""
    back, queue, about = _back(fields), fields.pop("queue", ""), fields.pop("about", "")
    count = act_on_queue(client, queue, action, fields)
    status = fields.get("status") if action == "purge" else "failed"
    tasks = counted(count, f"{status} task" if status else "task")
    about = f", with {about}" if about else ""
    return go(request, back, _DONE[action].format(queue=queue, tasks=tasks, about=about))


@router.post("/do/tasks/{change}")
def change_tasks(request: Request, client: TheClient, change: Change, fields: Fields) -> Response:
    chosen = _chosen(fields)
    before = previews(client, ids := stamps.unchanged(client._store, chosen)).values()
    if not (count := client.change_tasks(change, ids)):
        return go(request, _back(fields), _MOVED_ON if len(chosen) == 1 else _left(len(chosen)))
    if not (queues := ", ".join(sorted({task.queue for task in before} - {""}))):
        return go(request, _back(fields), "Cancelled it.")  # a group, or a row of the outbox
    notice = _DONE[change].format(queue=queues, tasks=counted(count), about=_about(before))
    return go(request, _back(fields), f"{notice} {_left(len(chosen) - count)}".strip())


@router.post("/do/matches/{change}")
def change_matches(client: TheClient, change: Change, fields: Fields) -> Response:
    """For static/search.js, which sends JSON. A repeat finds that the stamps have changed."""
    ids = stamps.unchanged(client._store, _chosen(fields))
    return reply({"tasks": client.change_tasks(change, ids)})


@router.post("/do/retry-from")
@in_one_step
def retry_from_step(request: Request, client: TheClient, fields: Fields) -> Response:
    step = fields.get("step", "")
    is_done = client.get_task(fields.get("id", "")).retry(from_step=step)
    return go(request, _back(fields), f"Retried it from {step}." if is_done else _MOVED_ON)


@router.post("/do/send")
@in_one_step
def send_message(request: Request, client: TheClient, fields: Fields) -> Response:
    name, value = fields.get("name", ""), _read_value("The value", fields)
    client.handle(fields.get("id", "")).send(name, value)
    return go(request, _back(fields), f"Sent the message {name}.")


@router.post("/do/add")
@in_one_step
def add_task(request: Request, client: TheClient, fields: Fields) -> Response:
    fields.pop("back", None)
    queue, function = fields.pop("queue", ""), str(fields.pop("type", "")).strip()
    if not (function or str(fields.get("json", "")).strip()):
        raise ConfigError("Give a payload or a function. For a task with no data, write null.")
    work = _work_of(function, _read_value("The payload", fields))
    task_id = add_from_fields(client, queue, fields | work)
    what = f"a call of {work['type']}" if "type" in work else "a task"
    return go(request, address("/task", id=task_id), f"Added {what} to {queue}.")


@router.post("/do/run")
@in_one_step
def run_schedule(request: Request, client: TheClient, fields: Fields) -> Response:
    task = client.run_schedule(name := str(fields.get("name", "")))
    link = ("Show it", address("/task", id=task.id))
    return go(request, "/schedules", f"Added a task for {name}.", link=link)


def _back(fields: dict[str, Any]) -> object:
    return fields.pop("back", "/")


def _chosen(fields: dict[str, Any]) -> dict[str, str]:
    """The stamp of each task, by its id."""
    if not (names := [name for name in fields if name.startswith(_CHOSEN)]):
        raise ConfigError("Select some tasks first.")
    return {name.removeprefix(_CHOSEN): str(fields[name]) for name in names}


def _read_value(name: str, fields: dict[str, Any]) -> Any:
    return read_json(name, str(fields.pop("json", "")).strip() or "null")


def _work_of(function: str, value: Any) -> dict[str, Any]:
    """The value may be a whole call, copied from a task's page."""
    names = set(value) if isinstance(value, dict) else set()
    if {"type", "params"} <= names <= {*Call.__struct_fields__}:
        if function not in ("", value["type"]):
            raise ConfigError(f"The payload calls {value['type']}, but the function is {function}.")
        return dict(value)
    if function:
        return {"type": function, "args" if isinstance(value, list) else "params": value}
    return {"data": value}


def _about(tasks: Collection[TaskInfo]) -> str:
    """One task by its call, and any that had failed by their errors."""
    calls = [phrasing.of_preview(task) for task in tasks if len(tasks) == 1]
    errors = [
        *{str(task.errors[-1]): None for task in tasks if task.status == "failed" and task.errors}
    ]
    text = "".join(f": {call:.200}" for call in calls if call)
    if errors:
        others = f" and {counted(len(errors) - 1, 'other error')}" if errors[1:] else ""
        text += f", with {without_passwords(errors[0]):.200}{others}"
    return text


def _left(count: int) -> str:
    return f"Left {counted(count)} that had moved on." if count else ""
