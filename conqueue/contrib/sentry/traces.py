"""Carries a trace in a task's meta. Version 2 has transactions or streamed spans; 3, only spans."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sentry_sdk
from sentry_sdk import tracing_utils

from conqueue import CurrentTask

_META_FIELD = "sentry"
_OPERATION, _ORIGIN = "queue.process", "auto.queue.conqueue"
_sdk: Any = sentry_sdk  # its types are those of one version


def write_to(meta: dict[str, Any]) -> None:
    headers = {"sentry-trace": sentry_sdk.get_traceparent(), "baggage": sentry_sdk.get_baggage()}
    meta[_META_FIELD] = {name: value for name, value in headers.items() if value}


def continue_from(meta: Mapping[str, Any]) -> None:
    """A task that has no trace starts one, and does not join its worker's."""
    for scope in (sentry_sdk.get_isolation_scope(), sentry_sdk.get_current_scope()):
        scope.set_new_propagation_context()
        if headers := _headers_in(meta):
            scope.generate_propagation_context(headers)


@contextmanager
def span_for(task: CurrentTask) -> Iterator[None]:
    name = task.type or task.queue
    facts = {
        "messaging.system": "conqueue",
        "messaging.message.id": task.id,
        "messaging.destination.name": task.queue,
        "messaging.message.retry.count": task.attempt - 1,
    }
    if _has_streamed_spans():
        facts |= {"sentry.op": _OPERATION, "sentry.origin": _ORIGIN}
        with _sdk.traces.start_span(name=name, attributes=facts, parent_span=None):
            yield
        return
    transaction = _sdk.continue_trace(
        _headers_in(task.meta), op=_OPERATION, name=name, source="task", origin=_ORIGIN
    )
    with _sdk.start_transaction(transaction):
        for fact, value in facts.items():
            transaction.set_data(fact, value)
        yield
        transaction.set_status("ok")


def _has_streamed_spans() -> bool:
    if not hasattr(sentry_sdk, "start_transaction"):
        return True
    is_enabled = getattr(tracing_utils, "has_span_streaming_enabled", None)
    return bool(is_enabled and is_enabled(sentry_sdk.get_client().options))


def _headers_in(meta: Mapping[str, Any]) -> dict[str, str]:
    """Other languages can write meta too."""
    found = meta.get(_META_FIELD)
    return {k: v for k, v in found.items() if isinstance(v, str)} if isinstance(found, dict) else {}
