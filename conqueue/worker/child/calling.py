"""Calls an attempt's handler within its around_task hooks, whichever of them are async.

The serial runner and the pools call `run` or `run_async`, in the attempt's context and on the
thread where its handler is to run. Each hook is one level of recursion, as a `with` block would be.
"""

from collections.abc import Awaitable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING

from conqueue.lib import hooks, loops
from conqueue.lib.exceptions import (
    GiveUp,
    Later,
    RetryIn,
    Suspended,
    TaskCancelled,
    TaskInterrupted,
    TaskTimeout,
)
from conqueue.worker.child import forks

if TYPE_CHECKING:
    from conqueue.worker.child.attempt import Attempt
    from conqueue.worker.child.current import CurrentTask

# Asking whether a value is an Awaitable takes ten times as long as looking here first.
JSON_TYPES = frozenset({type(None), bool, int, float, str, list, dict})
_OUR_MODULES = ("conqueue.worker.", "conqueue.lib.loops", "conqueue.contrib.django.running")


def run(attempt: "Attempt", level: int = 0) -> object:
    """Returns the handler's value, or None if a hook has swallowed its exception."""
    recipe = attempt.recipe
    if level < len(recipe.around):
        if recipe.is_async and any(hook.is_async for hook in recipe.around):
            return loops.finish(run_async(attempt))  # so that they share one asyncio task
        hooks.enter(generator := recipe.around[level].make_blocking(attempt.task()))
        try:
            run(attempt, level + 1)
        except BaseException as error:
            if not hooks.leave(generator, None, error):
                raise
        else:
            hooks.leave(generator, attempt.value)
        return attempt.value
    depth = forks.depth
    try:
        value = recipe.function(*attempt.args, **attempt.kwargs)
        attempt.value = value if type(value) in JSON_TYPES else finished(value)
    except BaseException as error:
        let_steps_end(attempt, depth)
        _raise_as_meant(attempt, error, depth)
        raise
    if forks.depth != depth:
        forks.end_copy(None)
    if attempt._task is not None and attempt._task._durable:  # in line, since every task comes here
        let_steps_end(attempt, depth)
        raise_if_leaving(attempt._task)
    return attempt.value


async def run_async(attempt: "Attempt", level: int = 0) -> object:
    """`run`, for an async handler and a caller that is on its loop."""
    if level < len(attempt.recipe.around):
        hook = attempt.recipe.around[level]
        generator = hook.make(attempt.task())
        await hooks.aenter(generator) if hook.is_async else hooks.enter(generator)
        try:
            await run_async(attempt, level + 1)
        except BaseException as error:
            if not await hooks.aleave(generator, None, error):
                raise
        else:
            await hooks.aleave(generator, attempt.value)
        return attempt.value
    depth = forks.depth
    try:
        attempt.value = await attempt.recipe.function(*attempt.args, **attempt.kwargs)
    except BaseException as error:
        if attempt.durable and forks.depth == depth:
            await attempt.durable.gate.alet_calls_end()
        _raise_as_meant(attempt, error, depth)
        raise
    if forks.depth != depth:
        forks.end_copy(None)
    if attempt.durable:
        await attempt.durable.gate.alet_calls_end()
        raise_if_leaving(attempt.task())
    return attempt.value


def let_steps_end(attempt: "Attempt", depth: int) -> None:
    if attempt.durable and forks.depth == depth:
        attempt.durable.gate.let_calls_end()


def raise_if_leaving(task: "CurrentTask") -> None:
    """Its handler has returned. If that has swallowed a wait, the hooks must not see a success."""
    if task._durable and task._durable.gate.leaving:
        task._durable.gate.check()


def finished(value: object) -> object:
    return loops.finish(value) if isinstance(value, Awaitable) else value


def as_meant(error: BaseException, stop_reason: BaseException | None) -> BaseException:
    """One exception for each way to end, whatever asyncio has made of it."""
    if stop_reason and loops.is_cancellation(error):
        return stop_reason.with_traceback(error.__traceback__)
    return _unwrapped(error)


def members_of(error: BaseException) -> Iterator[BaseException]:
    """All that a group holds, at any depth. Any other exception is its own only member."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from members_of(member)
    else:
        yield error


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


def _raise_as_meant(attempt: "Attempt", error: BaseException, depth: int) -> None:
    """For the hooks to see. Returns if it is that already."""
    if forks.depth != depth:
        forks.end_copy(error)
    if (meant := as_meant(error, attempt.stop_reason)) is not error:
        context = meant.__context__
        try:
            raise meant
        finally:
            meant.__context__ = context  # not the exception that it stands for


def _is_ours(frames: TracebackType) -> bool:
    return str(frames.tb_frame.f_globals.get("__name__")).startswith(_OUR_MODULES)


_STRONGEST_FIRST = (TaskCancelled, TaskTimeout, GiveUp, TaskInterrupted, RetryIn, Later, Suspended)


def _unwrapped(error: BaseException) -> BaseException:
    """Of two waits the longer holds. An ordinary error beside a wait still fails the attempt."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = list(members_of(error))
    others = [one for one in members if not isinstance(one, _STRONGEST_FIRST)]
    for kind in _STRONGEST_FIRST:
        if found := [one for one in members if isinstance(one, kind)]:
            chosen: BaseException = max(found, key=lambda one: getattr(one, "delay_ms", 0))
            if others and isinstance(chosen, Later | Suspended):
                return error
            for other in others:
                chosen.add_note(f"Its group also raised {other!r:.500}")
            return chosen
    return error
