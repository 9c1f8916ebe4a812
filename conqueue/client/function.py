"""What `@app.task` makes of a function."""

import functools
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, overload

from conqueue.client.calls import Target
from conqueue.client.client import Client
from conqueue.client.task import Task
from conqueue.lib import advice
from conqueue.lib.registry import Definition

if TYPE_CHECKING:
    from conqueue.client.awaited import AsyncTask

P = ParamSpec("P")
R = TypeVar("R")  # what a call returns
V = TypeVar("V")  # what the task's result is: for a coroutine function, what it gives when awaited


@advice.on_attributes(advice.FOR_FUNCTIONS)
class TaskFunction(Target, Generic[P, R, V]):
    """Still a plain function when called; `enqueue` runs it in a worker."""

    def __init__(self, client: Client, name: str, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function)
        self.__qualname__: str
        super().__init__(name, definition)
        self._client = client

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.definition.function(*args, **kwargs)
        return result

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Task[V]:
        """Raises TypeError or PayloadError, here and now, if the arguments are wrong."""
        return self._client._add_call_of(self, args, kwargs)

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[Task[V]]:
        """Add a task for each tuple of positional arguments, as fast as `add_tasks`."""
        return self._client._add_calls_of(self, calls)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "AsyncTask[V]":
        """`enqueue`, without blocking the event loop."""
        from conqueue.client.awaited import AsyncClient  # it imports asyncio

        return await AsyncClient(self._client).enqueue(self, args=args, kwargs=kwargs)

    def __reduce__(self) -> str:
        """Pickle by name, as the function that it stands in for would."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<task function {self.name}>"


class TaskDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, V]], /
    ) -> TaskFunction[P, Coroutine[Any, Any, V], V]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> TaskFunction[P, R, R]: ...
