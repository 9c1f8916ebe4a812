"""Puts a request's id in its log lines, in those of its tasks, and in those of their tasks."""

from uuid import uuid4

from structlog.contextvars import bind_contextvars, bound_contextvars, get_contextvars


def middleware(get_response):
    def respond(request):
        request_id = request.headers.get("X-Request-ID", uuid4().hex)[:100]
        with bound_contextvars(request_id=request_id):
            response = get_response(request)
        response["X-Request-ID"] = request_id
        return response

    return respond


def send_along(addition):
    if request_id := get_contextvars().get("request_id"):
        addition.meta["request_id"] = request_id
    yield


def take_up(task):
    # Nothing unbinds these: they end with the attempt, after the worker has logged any failure.
    bind_contextvars(task_id=task.id, request_id=task.meta.get("request_id"))
    yield
