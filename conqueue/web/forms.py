"""What the dashboard's forms post to. Each goes back to a page, with a notice."""

import re
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from conqueue.lib import codec
from conqueue.web.actions import QueueAction, TaskAction, act_on_queue, act_on_task
from conqueue.web.api import Fields, TheClient, add_from_fields
from conqueue.web.guard import COOKIE, LOGIN_SECONDS, root
from conqueue.web.rendering import NOTICE_COOKIE, link, render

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
    tasks = f"{count:,} task{'s' * (count != 1)}"
    return _go(request, back, _QUEUE_NOTICES[action].format(queue=queue, tasks=tasks))


@router.post("/do/task/{action}")
def change_task(
    request: Request, client: TheClient, action: TaskAction, fields: Fields
) -> Response:
    done = act_on_task(client, fields.get("id", ""), action)
    notice = _TASK_NOTICES[action] if done else "Nothing was done: the task had moved on."
    return _go(request, fields.get("back", "/"), notice)


@router.post("/do/add")
def add_task(request: Request, client: TheClient, fields: Fields) -> Response:
    queue, name = fields.pop("queue", ""), str(fields.pop("type", "")).strip()
    text = str(fields.pop("json", "")).strip() or "null"
    value = codec.decode_foreign(text.encode(), 2**40, "The payload")
    work = (
        {"type": name, "args" if isinstance(value, list) else "params": value}
        if name
        else {"data": value}
    )
    task_id = add_from_fields(client, queue, fields | work)
    return _go(
        request, link(request, "/task", id=task_id).removeprefix(root(request)), "Added the task."
    )


@router.post("/do/run")
def run_schedule(request: Request, client: TheClient, fields: Fields) -> Response:
    client.run_schedule(name := str(fields.get("name", "")))
    return _go(request, "/schedules", f"Added a task for {name}.")


@router.api_route("/login", methods=["GET", "POST"])
def log_in(request: Request, fields: Fields) -> Response:
    given, after = fields.get("token"), fields.get("next", "/")
    if given is None or not request.app.state.token.matches(str(given)):
        return render(
            request, "login", 200 if given is None else 401, next=after, wrong=given is not None
        )
    response = _go(request, after)
    _set_cookie(request, response, COOKIE, request.app.state.token.make_cookie(), LOGIN_SECONDS)
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    response = _go(request, "/login")
    _set_cookie(request, response, COOKIE, "", 0)
    return response


def _go(request: Request, path: object, notice: str = "") -> Response:
    """Only to one of our own pages, whatever a form or link says."""
    ours = isinstance(path, str) and re.fullmatch(r"/[a-z]*(\?[!-~]*)?", path)
    response = RedirectResponse(root(request) + (str(path) if ours else "/"), 303)
    if notice:
        _set_cookie(request, response, NOTICE_COOKIE, quote(notice[:300], safe=""), 30)
    return response


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        name, value, seconds, path=root(request) or "/", secure=secure, httponly=True
    )
