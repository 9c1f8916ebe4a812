"""A child's pools: one for plain handlers and, if there are any, one for coroutines."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from conqueue.lib.job import Job
from conqueue.lib.registry import Definition
from conqueue.worker.plan import Plan
from conqueue.worker.pools.base import Finish, Pool, Run
from conqueue.worker.pools.threads import Threads

if TYPE_CHECKING:
    from conqueue.worker.pools.greenlets import Greenlets


class Pools:
    def __init__(
        self, plan: Plan, finish: Finish, ring: Callable[[], None], *, replaceable: bool
    ) -> None:
        self._callbacks = finish, ring
        self._greenlets: Greenlets | None = None
        # The calling process has imported the user's code already, too early for gevent.
        if plan.settings.pool == "gevent" and replaceable:
            from conqueue.worker.pools import greenlets

            self._greenlets = greenlets.Greenlets(finish, ring)
        self._plain: Pool = self._greenlets or Threads(finish, ring)
        self._by_definition: dict[int, Pool] = {}
        for definition in (*plan.handlers.values(), *plan.functions.values()):
            self.choose(definition)  # now, so that no task waits while asyncio is imported

    def choose(self, definition: Definition) -> Pool:
        if id(definition) not in self._by_definition:
            awaits = _is_async(definition.function)
            self._by_definition[id(definition)] = self._coroutines if awaits else self._plain
        return self._by_definition[id(definition)]

    def check(self) -> None:
        """Raises if the event loop has stopped, since its tasks would never end."""
        if error := getattr(vars(self).get("_coroutines"), "error", None):
            raise error

    def catch_up(self) -> None:
        if self._greenlets:
            self._greenlets.catch_up()

    def holder_of_this_thread(self) -> Run | None:
        return self._greenlets.holder_of_this_thread() if self._greenlets else None

    def close(self) -> None:
        for pool in {self._plain, *self._by_definition.values()}:
            pool.close()

    @cached_property
    def _coroutines(self) -> Pool:
        from conqueue.worker.pools.coroutines import Coroutines

        return Coroutines(*self._callbacks)


def _is_async(function: Any) -> bool:
    if isinstance(function, type):
        return issubclass(function, Job) and inspect.iscoroutinefunction(function.run)
    # A plain wrapper may hand on a coroutine, or may run it itself; a thread suits both.
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)
