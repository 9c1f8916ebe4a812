"""Runs Django's tasks in a worker, with their context, signals and database connections."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import async_to_sync
from django.db import close_old_connections, reset_queries
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from conqueue import Conqueue, CurrentTask, current_task
from conqueue.contrib.django.finding import find_task
from conqueue.contrib.django.results import to_result
from conqueue.lib import codec
from conqueue.lib.annotations import signature_of


def teach_to_run(app: Conqueue, sender: type, alias: str) -> None:
    def running_result(task: Task, me: CurrentTask) -> TaskResult:
        return to_result(task, me.info(), alias)

    @app.task_finder
    def find(name: str) -> Callable[..., Any] | None:
        if (task := find_task(name, app.settings.task_modules)) is None:
            return None

        def run(*args: Any, **kwargs: Any) -> Any:
            result = running_result(task, current_task())
            task_started.send_robust(sender, task_result=result)
            context = [TaskContext(task_result=result)] if task.takes_context else []
            value = _call(task, *context, *args, **kwargs)
            codec.check_fits(value, app.settings.max_payload_bytes, "The return value")
            value = normalize_json(value)
            # Django has no status for a success whose result was not stored.
            codec.encode(value, app.settings.max_payload_bytes, "The return value")
            _finish(sender, result, status=TaskResultStatus.SUCCESSFUL, _return_value=value)
            return value

        run.__signature__ = _parameters_of(task)  # type: ignore[attr-defined]
        return run

    @app.on("task_failed")
    def report_failure(me: CurrentTask, error: BaseException) -> None:
        if task := find_task(me.type or "", app.settings.task_modules):
            info, kind = me.info(), type(error)
            result = to_result(task, info, alias)
            text = "".join(traceback.format_exception(error))
            last = TaskError(
                exception_class_path=f"{kind.__module__}.{kind.__qualname__}", traceback=text
            )
            # Redis has the error already if the task failed outside its attempt, as by a crash.
            is_recorded = info.errors and info.errors[-1].attempt == me.attempt
            errors = result.errors if is_recorded else [*result.errors, last]
            _finish(sender, result, status=TaskResultStatus.FAILED, errors=errors)

    @app.around_task
    def tidy_connections() -> Iterator[None]:
        """What Django does around a request."""
        reset_queries()
        close_old_connections()
        try:
            yield
        finally:
            close_old_connections()


def _parameters_of(task: Task) -> inspect.Signature:
    """So that a call with a new keyword waits for a new worker. Django converts no values."""
    every = [*signature_of(task.func, follow_wrapped=False).parameters.values()]
    if task.takes_context and every[0].kind != every[0].VAR_POSITIONAL:
        del every[0]
    return inspect.Signature([one.replace(annotation=one.empty) for one in every])


def _finish(sender: type, result: TaskResult, **fields: object) -> None:
    for name, value in {**fields, "finished_at": timezone.now()}.items():
        object.__setattr__(result, name, value)
    task_finished.send_robust(sender, task_result=result)  # a receiver's error must not undo it


def _call(task: Task, /, *args: Any, **kwargs: Any) -> Any:
    """A coroutine goes through asgiref, so that its database calls come back to this thread."""
    if not iscoroutinefunction(task.func):
        return task.func(*args, **kwargs)
    started: list[asyncio.Task[Any]] = []

    async def run() -> Any:
        started.extend(filter(None, [asyncio.current_task()]))
        return await task.func(*args, **kwargs)

    try:
        return async_to_sync(run)()
    finally:
        # A timeout or cancel is raised here, and the coroutine would run on, on its own thread.
        for coroutine in started:
            with suppress(RuntimeError):  # it has ended, and its loop with it
                coroutine.get_loop().call_soon_threadsafe(coroutine.cancel)
