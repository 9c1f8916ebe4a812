"""Puts the ASGI application together."""

from conqueue.lib.importing import needs_extra

with needs_extra("web"):
    from fastapi import FastAPI, Request, Response
    from fastapi.exceptions import RequestValidationError
    from starlette.exceptions import HTTPException
    from starlette.staticfiles import StaticFiles

    from conqueue.web import api, forms, login, metrics, pages
    from conqueue.web.rendering import render

from conqueue import (
    ConfigError,
    Conqueue,
    ConqueueError,
    LimitExceeded,
    ScheduleNotFound,
    StoreError,
    TaskEnded,
    TaskNotFound,
)
from conqueue.lib.exceptions import ParentNotFound
from conqueue.web.guard import Guard, Token
from conqueue.web.known_queues import KnownQueues
from conqueue.web.requests import error_response, wants_page

_ROOM_FOR_OPTIONS = 256 * 1024


def make_web(app: Conqueue) -> FastAPI:
    if not app.settings.web_token:
        raise ConfigError(
            "Set WEB_TOKEN, or CONQUEUE_WEB_TOKEN in the environment, to a long random string."
        )
    # FastAPI's own documentation pages load scripts from other hosts.
    web = FastAPI(title="conqueue", docs_url=None, redoc_url=None)
    web.state.client = app.client()
    web.state.token = token = Token(app.settings.web_token)
    web.state.queues = KnownQueues(app.client())
    for module in (api, metrics, pages, forms, login):
        web.include_router(module.router)
    web.mount("/static", StaticFiles(packages=[("conqueue.web", "static")]))
    for kind in (ConqueueError, HTTPException, RequestValidationError):
        web.add_exception_handler(kind, _show_error)
    web.add_middleware(Guard, token, app.settings.max_payload_bytes + _ROOM_FOR_OPTIONS)
    return web


def _show_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            status, message = error.status_code, error.detail
        case RequestValidationError():
            status, message = 400, "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())
        case StoreError() if error.unsure:
            status, message = 503, f"{error} The task may have been stored, as {error.unsure[0]}."
        case StoreError():
            status, message = 503, str(error)
        case TaskNotFound() | ScheduleNotFound() if not isinstance(error, ParentNotFound):
            status, message = 404, str(error)
        case TaskEnded():
            status, message = 409, str(error)
        case LimitExceeded():
            status, message = 429, str(error)
        case _:
            status, message = 400, str(error)
    if wants_page(request):
        return render(request, "error", status, code=status, message=message)
    return error_response(status, message)
