"""An error's answer: a page for a browser, and JSON for a program."""

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from conqueue import (
    ConqueueError,
    LimitExceeded,
    ScheduleNotFound,
    StoreError,
    TaskEnded,
    TaskNotFound,
)
from conqueue.lib.exceptions import ParentNotFound
from conqueue.web.rendering import render
from conqueue.web.requests import error_response, wants_page

SHOWN_ERRORS = (ConqueueError, HTTPException, RequestValidationError)


def show_error(request: Request, error: Exception) -> Response:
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
