"""The JSON API."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response

from conqueue import Client, ConfigError
from conqueue.lib import values
from conqueue.lib.options import OPTION_NAMES
from conqueue.web import schemas
from conqueue.web.inputs import read_fields, read_task_options

router = APIRouter()
_CALL_FIELDS = ("type", "args", "params", "name")


def get_client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


TheClient = Annotated[Client, Depends(get_client)]
Fields = Annotated[dict[str, Any], Depends(read_fields)]


@router.get("/healthz", summary="Whether this server is up. It needs no token and no Redis")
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
    return reply({"id": add_from_fields(client, queue, fields)}, 202)


@router.get("/api/tasks/{task_id:path}", summary="A task, with its status, result and errors")
def get_task(client: TheClient, task_id: str) -> Response:
    return reply(client.handle(task_id).info())


def add_from_fields(client: Client, queue: str, fields: dict[str, Any]) -> str:
    values.check_names("field", fields, ["data", *_CALL_FIELDS, *OPTION_NAMES])
    call = {name: fields.pop(name) for name in _CALL_FIELDS if name in fields}
    if ("data" in fields) == bool(call):
        raise ConfigError('Give either "data", or "type" with its "params".')
    if call:
        return client.add_call(queue, call, **read_task_options(fields)).id
    data = fields.pop("data")
    return client.add_task(queue, data, **read_task_options(fields)).id


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
