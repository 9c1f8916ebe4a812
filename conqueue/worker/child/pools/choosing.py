"""A child's pools: one for handlers that block and, if there are any, one for coroutines.

The concurrent runner calls it on the main thread. `finish` is for any thread.
"""

import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from conqueue.worker.child.pools.base import Finish, Pool, Run
from conqueue.worker.child.pools.threads import Threads
from conqueue.worker.workload import Workload, is_async

if TYPE_CHECKING:
    from conqueue.worker.child.pools.coroutines import Coroutines
    from conqueue.worker.child.pools.greenlets import Greenlets


class Pools:
    def __init__(
        self, workload: Workload, finish: Finish, ring: Callable[[], None], *, replaceable: bool
    ) -> None:
        self._callbacks = finish, ring
        self._greenlets: Greenlets | None = None
        self._coroutines: Coroutines | None = None
        self._starting = threading.Lock()
        # The calling process has imported the user's code already, too early for gevent.
        if workload.settings.pool == "gevent" and replaceable:
            from conqueue.worker.child.pools import greenlets

            self._greenlets = greenlets.Greenlets(finish, ring)
        self._blocking: Pool = self._greenlets or Threads(finish, ring)
        for one in (*workload.handlers.values(), *workload.functions.values()):
            self.choose(is_async(one.function))  # now, so that no task waits for asyncio's import

    def choose(self, is_async: bool) -> Pool:
        return (self._coroutines or self._start_coroutines()) if is_async else self._blocking

    def finish(self, awaitable: Awaitable[Any], context: Context) -> Any:
        """As a Loop does, for hooks and blocking handlers on any thread."""
        return self._start_coroutines().loop.finish(awaitable, context)

    def check(self) -> None:
        """Raises if the event loop has stopped, since its tasks would never end."""
        if self._coroutines and self._coroutines.error:
            raise self._coroutines.error

    def catch_up(self) -> None:
        if self._greenlets:
            self._greenlets.catch_up()

    def holder_of_this_thread(self) -> Run | None:
        return self._greenlets.holder_of_this_thread() if self._greenlets else None

    def close(self) -> None:
        self._blocking.close()
        if self._coroutines:
            self._coroutines.close()

    def _start_coroutines(self) -> "Coroutines":
        from conqueue.worker.child.pools.coroutines import Coroutines

        with self._starting:
            self._coroutines = self._coroutines or Coroutines(*self._callbacks)
            return self._coroutines
