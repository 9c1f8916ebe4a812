"""Runs Django's tasks in a worker, with their context and signals."""

import inspect
import traceback
from typing import Any

from django.dispatch import Signal
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, signals
from django.tasks.base import TaskError
from django.utils import timezone

from conqueue import Conqueue, CurrentTask, current_task
from conqueue.contrib.django.coroutines import finish
from conqueue.contrib.django.finding import find_task
from conqueue.contrib.django.results import amend, new_result, stored_result
from conqueue.contrib.django.task import as_json, policy_of
from conqueue.lib import codec
from conqueue.lib.policy import read_overrides
from conqueue.lib.registry import Definition
from conqueue.lib.typed.parameters import signature_of
from conqueue.lib.typed.signature import Signature
from conqueue.worker.child.calling import raise_if_leaving


class Runner:
    def __init__(self, app: Conqueue, sender: type, alias: str) -> None:
        self._app = app
        self._sender = sender
        self._alias = alias

    def define(self, name: str) -> Definition | None:
        """How to run the task of that name, and how a schedule is to add it."""
        if (task := find_task(name, self._app.settings.task_modules)) is None:
            return None

        def run(*args: Any, **kwargs: Any) -> Any:
            return self._run(task, args, kwargs)

        run.__signature__ = _parameters_of(task)  # type: ignore[attr-defined]
        overrides = read_overrides(policy_of(task))
        for_adds = {"keep_payload": True, "result_ttl": overrides.get("result_ttl")}
        for_adds["priority"] = int(task.priority) or None
        return Definition(run, task.queue_name, overrides, Signature(run), for_adds)

    def report_failure(self, me: CurrentTask, error: BaseException) -> None:
        if not (task := find_task(me.type or "", self._app.settings.task_modules)):
            return
        info, kind, frames = me.info(), type(error), error.__traceback__
        result = stored_result(task, info, self._alias)
        # The store has the error already if the task failed outside its attempt, as by a crash.
        if not info.errors or info.errors[-1].attempt != me.attempt:
            path, text = f"{kind.__module__}.{kind.__qualname__}", traceback.format_exception(error)
            result.errors.append(TaskError(exception_class_path=path, traceback="".join(text)))
        amend(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        try:
            raise error  # Django's log line, and so its mail to admins, reads sys.exc_info()
        except BaseException:
            error.__traceback__ = frames
            self._send(signals.task_finished, result)

    def _run(self, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        me, max_bytes = current_task(), self._app.settings.max_payload_bytes
        if task.takes_context or _has_listeners():
            result = stored_result(task, me.info(), self._alias)
        else:  # Django's log lines need nothing that would take a call to the store
            result = new_result(task, me.id, {}, self._alias, None)
        self._send(signals.task_started, amend(result, status=TaskResultStatus.RUNNING))

        context = [TaskContext(task_result=result)] if task.takes_context else []
        value = task.func(*context, *args, **kwargs)
        if inspect.isawaitable(value):
            value = finish(value)
        raise_if_leaving(me)
        value = as_json(value, max_bytes, "The return value")
        # Django has no status for a success whose result was not stored.
        codec.encode(value, max_bytes, "The return value")

        if result.enqueued_at is None and _has_listeners():  # the task has imported one
            result = stored_result(task, me.info(), self._alias)
        amend(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
        self._send(signals.task_finished, amend(result, _return_value=value))
        return value

    def _send(self, signal: Signal, result: TaskResult) -> None:
        """Django logs a receiver's error, which must not change the task's outcome."""
        signal.send_robust(self._sender, task_result=result)


def _has_listeners() -> bool:
    """Apart from the two with which Django logs. Its receivers are listed by their ids."""
    own = id(signals.log_task_started), id(signals.log_task_finished)
    every = (*signals.task_started.receivers, *signals.task_finished.receivers)
    return any(receiver[0][0] not in own for receiver in every)


def _parameters_of(task: Task) -> inspect.Signature:
    """So that a call with a new keyword waits for a new worker. Django converts no values."""
    every = [*signature_of(task.func, follow_wrapped=False).parameters.values()]
    if task.takes_context and every[0].kind != every[0].VAR_POSITIONAL:
        del every[0]
    return inspect.Signature([one.replace(annotation=one.empty) for one in every])
