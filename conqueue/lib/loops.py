"""Lets code that blocks wait for a coroutine, on the event loop where that coroutine belongs.

A connection that a hook opens works only on the loop that opened it, so a child's hooks and async
handlers all share one. asyncio is imported late, since most programs never need it.
"""

import sys
import threading
from collections.abc import Awaitable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from conqueue.lib.exceptions import ConfigError

if TYPE_CHECKING:
    import asyncio

_BLOCKS_THE_LOOP = (
    "An async hook cannot run, because this call blocks the event loop. In a coroutine, add tasks "
    "with `await function.aenqueue()` or the async client."
)


class Loop(Protocol):
    def finish(self, awaitable: Awaitable[Any], context: Context | None = None) -> Any:
        """Block until it ends. It runs in `context`, or else in a copy of the caller's."""


# A child sets it to its handlers' loop, and the async client to its caller's.
home: ContextVar[Loop] = ContextVar("conqueue.loop")


@contextmanager
def at_home() -> Iterator[Loop]:
    """The loop for async hooks. A producer that has none gets one for the length of the block."""
    if loop := home.get(None):
        yield loop
    else:
        with closing(OwnLoop()) as own:
            yield own


def is_running_here() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


class OwnLoop:
    """Turns only while its thread is in `finish`."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.get_ident()

    def finish(self, awaitable: Awaitable[Any], context: Context | None = None) -> Any:
        import asyncio

        if is_running_here():
            raise ConfigError(_BLOCKS_THE_LOOP)
        if threading.get_ident() != self._thread:  # a handler's own thread, with its context
            with closing(OwnLoop()) as own:
                return own.finish(awaitable, context)
        loop = self._loop = self._loop or asyncio.new_event_loop()
        task = loop.create_task(_awaited(awaitable), context=context)
        try:
            return loop.run_until_complete(task)
        except OSError:
            if not task.done():
                raise
            return task.result()  # its own error or, if it has broken the loop, its value
        finally:
            # An interrupt leaves the loop, not the coroutine, whose `finally` blocks must run.
            if task.cancel():
                with suppress(asyncio.CancelledError, Exception):
                    loop.run_until_complete(task)
            elif not task.cancelled():
                task.exception()  # we raise it, so asyncio need not log it

    def close(self) -> None:
        if self._loop:
            self._loop.close()


class SharedLoop:
    """A loop that turns by itself. Make this on its thread, and call it from any other."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        self._thread = threading.get_ident()

    def finish(self, awaitable: Awaitable[Any], context: Context | None = None) -> Any:
        if threading.get_ident() == self._thread:
            raise ConfigError(_BLOCKS_THE_LOOP)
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


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """asyncio would let SystemExit out of the loop, which is not ours to stop."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error
