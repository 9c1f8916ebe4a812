"""What `@app.task` makes of a function."""

import copy
import functools
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from conqueue.client.task import Task
from conqueue.lib import advice
from conqueue.lib.names import check_queue_name
from conqueue.lib.options import TaskOptions, merge_options, read_options
from conqueue.lib.registry import Definition

if TYPE_CHECKING:
    from conqueue.client.awaited import AsyncTask
    from conqueue.client.client import Client

P = ParamSpec("P")
R = TypeVar("R")  # what a call returns
V = TypeVar("V")  # what the task's result is: for a coroutine function, what it gives when awaited


@advice.on_attributes(advice.FOR_FUNCTIONS)
class TaskFunction(Generic[P, R, V]):
    """Still a plain function when called; `enqueue` runs it in a worker."""

    def __init__(self, client: "Client", name: str, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function)
        self.__qualname__: str
        self.name = name
        self.queue = definition.queue
        self.definition = definition
        self.add_options = definition.add_options
        self._client = client

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.definition.function(*args, **kwargs)
        return result

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Task[V]:
        """Raises TypeError or PayloadError, here and now, if the arguments are wrong."""
        return self._client._add_calls(self, [(args, kwargs)])[0]

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[Task[V]]:
        """Add a task for each tuple of positional arguments, as fast as `add_tasks`."""
        return self._client._add_calls(self, ((args, {}) for args in calls), bulk=True)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "AsyncTask[V]":
        """`enqueue`, without blocking the event loop."""
        from conqueue.client.awaited import AsyncClient

        return await AsyncClient(self._client).enqueue(self, args=args, kwargs=kwargs)

    def options(self, *, queue: str | None = None, **options: Unpack[TaskOptions]) -> Self:
        """A copy that adds its tasks with these options."""
        changed = copy.copy(self)
        changed.queue = self.queue if queue is None else check_queue_name(queue)
        changed.add_options = merge_options(self.add_options, options)
        if isinstance(parents := options.get("depends_on"), Iterable) and not isinstance(
            parents, str | bytes | bytearray
        ):
            changed.add_options["depends_on"] = list(parents)  # it may be a generator
        read_options(changed.add_options)
        return changed

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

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
