"""Sends a failure as one event: no more, and no less."""

import functools
from collections.abc import Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor, use_isolation_scope, use_scope
from sentry_sdk.utils import current_stacktrace, event_from_exception

from conqueue import CurrentTask, ProcessDied, TaskTimeout

if TYPE_CHECKING:
    from sentry_sdk._types import Event, EventProcessor, Hint

# On an exception: the attempt for which it was sent, or passed over on purpose.
_MARK = "_conqueue_attempt"
_LOGGERS_OF_FAILURES = ("conqueue", "django.tasks")


def capture(task: CurrentTask, error: BaseException, *, is_last: bool, sends_payload: bool) -> None:
    client = sentry_sdk.get_client()
    options: Any = {"client_options": client.options} if sentry_sdk.VERSION[0] == "2" else {}
    mechanism = {"type": "conqueue", "handled": False}
    event, hint = event_from_exception(error, mechanism=mechanism, **options)
    event["tags"] = {"task.failure": "last" if is_last else "first"}
    if isinstance(error, ProcessDied | TaskTimeout):  # these look alike, whichever task it is
        event["fingerprint"] = [type(error).__name__, task.type or task.queue]
    if not sends_payload:
        for frame in _frames(event):
            frame.pop("vars", None)

    scopes = sentry_sdk.get_isolation_scope(), sentry_sdk.get_current_scope()

    def send() -> None:
        with use_isolation_scope(scopes[0]), use_scope(scopes[1]):
            sentry_sdk.capture_event(event, hint)

    # An exception object may be raised again, by another task, and the SDK would drop it as seen.
    # Version 3 notes that on the exception, and version 2 in the context.
    vars(error).pop("_handled_by_sentry", None)
    Context().run(send)


def watcher(task: CurrentTask, *, sends_payload: bool) -> "EventProcessor":
    """For the events that the application sends during an attempt."""
    task_id, attempt = task.id, task.attempt

    def watch(event: "Event", hint: "Hint") -> "Event":
        if exc_info := hint.get("exc_info"):
            mark(task_id, attempt, exc_info[1])
        if not sends_payload:
            _attach_stack(event)
            for frame in _frames(event):
                if str(frame.get("module")).startswith("conqueue."):
                    frame.pop("vars", None)
        return event

    return watch


def mark(task_id: str, attempt: int, error: BaseException) -> None:
    vars(error)[_MARK] = task_id, attempt  # not setattr, which a frozen exception refuses


def is_dealt_with(task: CurrentTask, error: BaseException) -> bool:
    return bool(vars(error).get(_MARK) == (task.id, task.attempt))


@functools.cache  # the SDK's list is for the whole process
def drop_duplicate_log_records() -> None:
    add_global_event_processor(_unless_duplicate)


def _unless_duplicate(event: "Event", hint: "Hint") -> "Event | None":
    record = hint.get("log_record")
    if record is None or record.name not in _LOGGERS_OF_FAILURES:
        return event
    if record.exc_info and record.exc_info[1] is not None:
        return None if _MARK in vars(record.exc_info[1]) else event
    # The supervisor's record about a dead child. The task that it names is reported by itself.
    return None if ", running task " in record.getMessage() else event


def _attach_stack(event: "Event") -> None:
    """As the SDK would do later, when it is too late to take the payloads out of our frames."""
    options = sentry_sdk.get_client().options
    if options["attach_stacktrace"] and not {"exception", "threads", "type"} & event.keys():
        stack = current_stacktrace()
        event["threads"] = {"values": [{"stacktrace": stack, "crashed": False, "current": True}]}
        if not options.get("include_local_variables", True):
            for frame in _frames(event):
                frame.pop("vars", None)


def _frames(event: Any) -> Iterator[dict[str, Any]]:
    for part in ("exception", "threads"):
        for value in event.get(part, {}).get("values", ()):
            yield from (value.get("stacktrace") or {}).get("frames", ())
