"""Runs one coroutine at a time to its end, on an event loop that lasts as long as the child."""

from collections.abc import Awaitable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class Awaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    @classmethod
    def once(cls, awaitable: Awaitable[Any]) -> Any:
        with closing(cls()) as awaiter:
            return awaiter.finish(awaitable)

    def finish(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio  # most workers never need it

        loop = self._loop = self._loop or asyncio.new_event_loop()
        future = asyncio.ensure_future(awaitable, loop=loop)
        try:
            return loop.run_until_complete(future)
        except OSError:
            if not future.done():
                raise
            return future.result()  # its own error or, if it has broken the loop, its value
        finally:
            # An interrupt leaves the loop, not the coroutine, whose `finally` blocks must run.
            if future.cancel():
                with suppress(asyncio.CancelledError, Exception):
                    loop.run_until_complete(future)
            elif not future.cancelled():
                future.exception()  # we raise it, so asyncio need not log it

    def close(self) -> None:
        if self._loop:
            self._loop.close()
