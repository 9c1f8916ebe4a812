"""Runs coroutines through asgiref, which brings their database calls back to the calling thread."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar, cast

from asgiref.current_thread_executor import CurrentThreadExecutor
from asgiref.sync import AsyncToSync, async_to_sync, sync_to_async

from conqueue.lib import loops

T = TypeVar("T")


def finish(awaitable: Awaitable[Any]) -> Any:
    with _cancelled_at_exit(awaitable) as run:
        return async_to_sync(run)()


async def to_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For `adrain`: in an async test, this is the thread that holds the test's transaction."""
    return await sync_to_async(function)(*args, **kwargs)


def on_djangos_thread(act: Callable[[], T]) -> T:
    """The async client calls from a thread of its own, which has not the caller's transaction."""
    if not (caller := loops.caller.get()):
        return act()
    (context := copy_context()).run(loops.caller.set, None)
    return cast(T, caller.loop.finish(to_thread(act), context))


class QueriesComeBack:
    """For `drain`: a coroutine runs on the loop, and its queries on the test's own thread.

    `async_to_sync` does that too, but on a new loop for each call, where hooks need a single one.
    """

    def __init__(self, loop: loops.Loop) -> None:
        self._loop = loop

    def finish(self, awaitable: Awaitable[Any], context: Context) -> Any:
        here = CurrentThreadExecutor(None)

        async def run() -> Any:
            AsyncToSync.executors.current = here
            try:
                return await cancellable()
            finally:
                AsyncToSync.executors.current = None

        with ThreadPoolExecutor(1) as waiter, _cancelled_at_exit(awaitable) as cancellable:
            ended = waiter.submit(self._loop.finish, run(), context)
            here.run_until_future(ended)
            return ended.result()


@contextmanager
def _cancelled_at_exit(awaitable: Awaitable[Any]) -> Iterator[Callable[[], Awaitable[Any]]]:
    """A timeout or Ctrl-C is raised in the thread that waits, and the coroutine would run on."""
    running: list[asyncio.Task[Any]] = []

    async def run() -> Any:
        running.extend(filter(None, [asyncio.current_task()]))
        try:
            return await awaitable
        finally:
            running.clear()

    try:
        yield run
    finally:
        for task in running.copy():
            with suppress(RuntimeError):  # it has just ended, and its loop with it
                task.get_loop().call_soon_threadsafe(task.cancel)
