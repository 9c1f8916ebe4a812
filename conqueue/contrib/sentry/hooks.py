"""Gives each attempt a scope, and decides which of its failures Sentry hears of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sentry_sdk
from sentry_sdk import Scope
from sentry_sdk.scope import use_isolation_scope, use_scope

from conqueue import (
    Addition,
    CurrentTask,
    Later,
    ProcessDied,
    TaskCancelled,
    TaskFailed,
    TaskInterrupted,
    TaskTimeout,
)
from conqueue.contrib.sentry import events, traces
from conqueue.lib.exceptions import Suspended
from conqueue.worker.child.current import background_of

_SCOPES = "_sentry_scopes"  # on the task, since a failure is known only once its hooks have ended


class Hooks:
    def __init__(self, send_payloads: bool | None) -> None:
        self.send_payloads = send_payloads

    def carry_trace(self, addition: Addition) -> Iterator[None]:
        if sentry_sdk.is_initialized():
            traces.write_to(addition.meta)
        yield

    def watch_attempt(self, task: CurrentTask) -> Iterator[None]:
        if not sentry_sdk.is_initialized():
            yield
            return
        steering = None
        with self._scope_for(task) as scope, traces.span_for(task):
            # A copy, which keeps the span when that has ended.
            vars(task)[_SCOPES] = scope, sentry_sdk.get_current_scope().fork()
            if lost := _first_failure_if_unseen(task):
                events.capture(task, lost, is_last=False, sends_payload=self._sends_payloads)
                sentry_sdk.flush()  # this process may well go the same way
            try:
                yield
            except (Later, Suspended, TaskCancelled, TaskInterrupted) as error:
                steering = error  # the span would count it as an error
        if steering:
            raise steering

    def note_failure(self, task: CurrentTask, error: BaseException) -> None:
        if not sentry_sdk.is_initialized():
            return
        has_run = _SCOPES in vars(task)  # if not, it is here only to be failed for good
        is_last = not (has_run and task.will_retry(error))
        is_known = events.is_dealt_with(task, error) or (not has_run and _was_raised(error))
        if (is_last or not background_of(task)[0].failures) and not is_known:
            with self._scope_again(task):
                events.capture(task, error, is_last=is_last, sends_payload=self._sends_payloads)
        events.mark(task.id, task.attempt, error)

    @property
    def _sends_payloads(self) -> bool:
        if self.send_payloads is None:
            return bool(sentry_sdk.get_client().options.get("send_default_pii"))
        return self.send_payloads

    @contextmanager
    def _scope_for(self, task: CurrentTask) -> Iterator[Scope]:
        name = task.type or task.queue
        about: dict[str, Any] = {"id": task.id, "name": name, "queue": task.queue}
        with own_scope() as scope:
            for field, value in about.items():
                scope.set_tag(f"task.{field}", value)
            about["attempt"] = task.attempt
            if self._sends_payloads:
                about["payload"] = task.data
            scope.set_context("task", about)
            scope.set_transaction_name(name, source="task")
            scope.add_event_processor(events.watcher(task, sends_payload=self._sends_payloads))
            traces.continue_from(task.meta)
            yield scope

    @contextmanager
    def _scope_again(self, task: CurrentTask) -> Iterator[None]:
        if scopes := vars(task).get(_SCOPES):
            with use_isolation_scope(scopes[0]), use_scope(scopes[1]):
                yield
        else:
            with self._scope_for(task):
                yield


@contextmanager
def own_scope() -> Iterator[Scope]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()  # the worker's records about other tasks
        yield scope


def _was_raised(error: BaseException) -> bool:
    """Whether it stands for an exception in an earlier child, which has reported it."""
    stored = error.error if isinstance(error, TaskFailed) else None
    return bool(stored and stored.class_path != f"conqueue.{stored.type}")


def _first_failure_if_unseen(task: CurrentTask) -> BaseException | None:
    """One that ended its process, and so could be reported only by the attempt after it."""
    details, policy = background_of(task)
    if details.crashes == 1 and details.company and not details.failures:
        return ProcessDied("Its process died, and it is being run again.")
    if details.failures == 1 and task.attempt == 2 and policy.timeout:
        killed = (one for one in task.info().errors if one.class_path == "conqueue.TaskTimeout")
        if error := next(killed, None):
            return TaskTimeout(error.message)
    return None
