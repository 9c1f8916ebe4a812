"""Lets code that blocks wait for a coroutine, on the event loop where that coroutine belongs.

A connection that a hook opens works only on the loop that opened it, so a child's hooks and async
handlers all share one. asyncio is imported late, since most programs never need it.
"""

import functools
import os
import sys
import threading
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar, Token, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from conqueue.lib.exceptions import ConfigError

if TYPE_CHECKING:
    import asyncio


class Loop(Protocol):
    def finish(self, awaitable: Awaitable[Any], context: Context) -> Any:
        """Run it in that context, and block until it ends."""


# A child sets it to its handlers' loop, and the async client to its caller's.
home: ContextVar[Loop | None] = ContextVar("conqueue.loop", default=None)


@dataclass
class Caller:
    """The coroutine for which the async client makes a call on a thread."""

    loop: "SharedLoop"
    is_waiting: bool = True  # until it is cancelled


caller: ContextVar[Caller | None] = ContextVar("conqueue.caller", default=None)


def at_home() -> Loop:
    """The loop for async hooks."""
    if loop := home.get():
        return loop
    return OwnLoop() if is_running_here() else in_the_background()  # the first only refuses


@functools.cache
def in_the_background() -> Loop:
    """For plain adds. It lasts, since a hook may keep its connections from one to the next."""
    return ThreadLoop()


def _forget_loops() -> None:
    home.set(None)
    in_the_background.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)


def finish(awaitable: Awaitable[Any]) -> Any:
    """Like `await`, for code that blocks: what it sets in its context then holds for the caller."""
    context = copy_context()
    try:
        return at_home().finish(awaitable, context)
    finally:
        adopt(context)


def adopt(context: Context) -> list[Token[Any]]:
    return [variable.set(value) for variable, value in context.items()]


def the_running_one() -> "SharedLoop":
    """For a coroutine that hands blocking code to a thread."""
    import asyncio

    return SharedLoop(asyncio.get_running_loop(), threading.current_thread())


def is_running_here() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def is_cancellation(error: BaseException) -> bool:
    return "asyncio" in sys.modules and isinstance(error, sys.modules["asyncio"].CancelledError)


class OwnLoop:
    """Turns only while its thread is in `finish`."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.get_ident()
        self._task: asyncio.Task[Any] | None = None
        self._reason: BaseException | None = None

    def finish(self, awaitable: Awaitable[Any], context: Context) -> Any:
        import asyncio

        if is_running_here():
            _refuse(awaitable)
        if threading.get_ident() != self._thread:  # a handler's own thread, with its context
            return in_the_background().finish(awaitable, context)
        loop = self._loop = self._loop or asyncio.new_event_loop()
        task = self._task = loop.create_task(_awaited(awaitable), context=context)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError as cancelled:
            if self._reason is None:
                raise
            raise self._reason.with_traceback(cancelled.__traceback__) from None
        except OSError:
            if not task.done():
                raise
            return task.result()  # its own error or, if it has broken the loop, its value
        finally:
            self._task = self._reason = None
            # An interrupt leaves the loop, not the coroutine, whose `finally` blocks must run.
            if task.cancel():
                with suppress(asyncio.CancelledError, Exception):
                    loop.run_until_complete(task)
            elif not task.cancelled():
                task.exception()  # we raise it, so asyncio need not log it

    def interrupt(self, reason: BaseException, *, is_callers_context: bool) -> bool:
        """For a signal handler on this thread: returns whether it should raise `reason` as well.

        Raised in some other coroutine, it would end only that one, and the handler could go on.
        So the handler is cancelled. It is raised only where the handler's code may be blocking.
        """
        if not is_running_here():
            return True
        asyncio = sys.modules["asyncio"]
        loop, current = asyncio.get_running_loop(), asyncio.current_task()
        if loop is self._loop and self._task:
            self._reason = reason
            if current is not self._task:
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
            return current is not None and is_callers_context
        # The handler runs a loop of its own, as asyncio.run does. An exception ends that by itself.
        for task in asyncio.all_tasks() - {current} if current else ():
            loop.call_soon_threadsafe(task.cancel)
        return True

    def close(self) -> None:
        if self._loop:
            self._loop.close()


class SharedLoop:
    """A loop that turns by itself, on `thread`, for any other thread to wait for."""

    def __init__(self, loop: "asyncio.AbstractEventLoop", thread: threading.Thread) -> None:
        self._loop = loop
        self._thread = thread.ident

    @property
    def is_turning(self) -> bool:
        return self._loop.is_running()

    def finish(self, awaitable: Awaitable[Any], context: Context) -> Any:
        if threading.get_ident() == self._thread:
            _refuse(awaitable)
        ended = threading.Event()
        tasks: list[asyncio.Task[tuple[Any, BaseException | None]]] = []

        def start() -> None:
            tasks.append(self._loop.create_task(_caught(awaitable), context=context))
            tasks[0].add_done_callback(lambda _: ended.set())

        self._loop.call_soon_threadsafe(start)
        try:
            ended.wait()
        except BaseException:  # an interrupt: the coroutine's `finally` blocks must run
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            ended.wait()
            raise
        value, error = tasks[0].result()
        if error:
            raise error
        return value


class ThreadLoop(SharedLoop):
    """A new loop on a thread of its own, as for a thread that has one running already."""

    def __init__(self) -> None:
        import asyncio

        loop = asyncio.new_event_loop()
        self._own = threading.Thread(target=loop.run_forever, name="conqueue-loop", daemon=True)
        self._own.start()
        super().__init__(loop, self._own)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._own.join()
        self._loop.close()


def _refuse(awaitable: Awaitable[Any]) -> NoReturn:
    if isinstance(awaitable, Coroutine):
        awaitable.close()  # or Python would add a warning that it was never awaited
    raise ConfigError(
        "Async code cannot run here, because this call blocks the event loop. In a coroutine, add "
        "tasks with `await function.aenqueue()` or the async client."
    )


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """asyncio would let SystemExit out of the loop, which is not ours to stop."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error
