"""Calls an attempt's handler within its around_task hooks, whichever of them are async."""

import inspect
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack, ExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Any

from conqueue.lib import loops
from conqueue.lib.exceptions import (
    GiveUp,
    Later,
    RetryIn,
    TaskCancelled,
    TaskInterrupted,
    TaskTimeout,
)
from conqueue.lib.hooks import Returned
from conqueue.lib.payloads import Job
from conqueue.lib.registry import Definition
from conqueue.worker.child.forks import CopiesEnd

if TYPE_CHECKING:
    from conqueue.worker.child.attempt import Attempt

_OUR_MODULES = ("conqueue.worker.", "conqueue.lib.loops", "conqueue.contrib.django.running")


def run(attempt: "Attempt") -> object:
    """Returns the handler's value, or None if a hook has swallowed its exception."""
    if not attempt.around:
        return _call(attempt)
    if any(hook.is_async for hook in attempt.around) and is_async(attempt.definition):
        return loops.finish(run_async(attempt))  # so that they share one asyncio task
    returned = Returned()
    with ExitStack() as hooks:
        for hook in attempt.around:
            hooks.enter_context(hook(attempt.task, returned))
        returned.value = _call(attempt)
    return returned.value


async def run_async(attempt: "Attempt") -> object:
    """`run`, for an async handler and a caller that is on its loop."""
    if not attempt.around:
        with _InHandler(attempt):
            return await attempt.call()
    returned = Returned()
    async with AsyncExitStack() as hooks:
        for hook in attempt.around:
            if hook.is_async:
                await hooks.enter_async_context(hook.awaited(attempt.task, returned))
            else:
                hooks.enter_context(hook(attempt.task, returned))
        with _InHandler(attempt):
            returned.value = await attempt.call()
    return returned.value


def is_async(definition: Definition | None) -> bool:
    function: Any = definition and definition.function
    if isinstance(function, type):
        return issubclass(function, Job) and inspect.iscoroutinefunction(function.run)
    # A plain wrapper may hand on a coroutine, or may run it itself; blocking suits both.
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)


def drop_our_frames(error: BaseException) -> None:
    """Start the traceback at the handler, and end it before the signal handler, if one raised."""
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames):
        frames = frames.tb_next
    error.__traceback__ = frames
    while isinstance(error, TaskTimeout) and frames and frames.tb_next:
        if _is_ours(frames.tb_next):
            frames.tb_next = None
        frames = frames.tb_next


def _call(attempt: "Attempt") -> object:
    with _InHandler(attempt):
        value = attempt.call()
        return loops.finish(value) if isinstance(value, Awaitable) else value


class _InHandler(CopiesEnd):
    """Hooks see one exception for each way to end, whatever asyncio has made of it."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: "Attempt") -> None:
        super().__init__()
        self._attempt = attempt

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        super().__exit__(kind, error, _)
        if error is None:
            return
        meant = unwrapped(error)
        if self._attempt.stop_reason and loops.is_cancellation(error):
            meant = self._attempt.stop_reason.with_traceback(error.__traceback__)
        if meant is not error:
            context = meant.__context__
            try:
                raise meant
            finally:
                meant.__context__ = context  # not the exception that it stands for


def _is_ours(frames: TracebackType) -> bool:
    return str(frames.tb_frame.f_globals.get("__name__")).startswith(_OUR_MODULES)


_STRONGEST_FIRST = (TaskCancelled, TaskTimeout, GiveUp, TaskInterrupted, RetryIn, Later)


def unwrapped(error: BaseException) -> BaseException:
    """Of two waits the longer holds. An ordinary error beside a Later still fails the attempt."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = list(_members(error))
    others = [one for one in members if not isinstance(one, _STRONGEST_FIRST)]
    for kind in _STRONGEST_FIRST:
        if found := [one for one in members if isinstance(one, kind)]:
            chosen: BaseException = max(found, key=lambda one: getattr(one, "delay_ms", 0))
            if others and isinstance(chosen, Later):
                return error
            for other in others:
                chosen.add_note(f"Its group also raised {other!r:.500}")
            return chosen
    return error


def _members(group: BaseExceptionGroup[BaseException]) -> Iterator[BaseException]:
    for member in group.exceptions:
        yield from _members(member) if isinstance(member, BaseExceptionGroup) else [member]
