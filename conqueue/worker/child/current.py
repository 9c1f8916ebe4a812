"""What a handler can learn, and say, about the task that it is running."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from msgspec import Struct

from conqueue.client.function import BatchFunction, TaskFunction
from conqueue.client.group import Group
from conqueue.client.task import Task
from conqueue.lib import codec, values
from conqueue.lib.exceptions import ConqueueError, GroupEnded, StoreError, Unsupported
from conqueue.lib.options import Label, encode_meta
from conqueue.lib.outcomes import id_in
from conqueue.lib.policy import Policy
from conqueue.lib.records import TaskInfo
from conqueue.lib.running import running
from conqueue.store.contract import Claimed, Details
from conqueue.worker.logs.defaults import log
from conqueue.worker.workload import Workload

if TYPE_CHECKING:
    from conqueue.client.awaited import AsyncTask
    from conqueue.worker.child.durable.run import DurableRun
    from conqueue.worker.child.host import Host  # producers need not import multiprocessing

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Duration = float | timedelta | datetime
Children: TypeAlias = "Iterable[Task[R] | AsyncTask[R]]"


class _DjangosResult(Protocol):
    def refresh(self) -> None: ...


class DjangosTask(Protocol):
    """Told from a task function by what it returns, so that the arguments of those are checked."""

    @property
    def enqueue(self) -> Callable[..., _DjangosResult]: ...


def current_task() -> "CurrentTask":
    find = running.get(None)
    if find is None:
        raise ConqueueError("current_task() works only in a handler that a worker has called.")
    return find()


class CurrentTask(Struct, eq=False, dict=True, weakref=True):
    """`attempt` counts from 1. `type` is the function's or job's name, if the task has one."""

    queue: str
    attempt: int
    key: str | None
    meta: dict[str, Any]
    type: str | None
    _workload: Workload
    _host: "Host"
    _batch: Claimed
    _index: int
    _details: Details
    _policy: Policy
    _durable: "DurableRun | None" = None  # once it has made a durable call
    _stop_reason: BaseException | None = None
    _has_ended: bool = False

    @property
    def id(self) -> str:
        return id_in(self._batch.tickets[self._index])

    @cached_property
    def data(self) -> Any:
        """The payload. That of a call is decoded again here, since few tasks ask."""
        return codec.decode(self._batch.payloads[self._index])

    @property
    def is_last_attempt(self) -> bool:
        """Whether an ordinary failure would now end the task."""
        return self._details.failures >= self._policy.retries

    @property
    def stopping(self) -> bool:
        """Whether the worker has been told to stop."""
        return self._host.stopping

    def will_retry(self, error: BaseException) -> bool:
        """Whether the task is tried again if this attempt fails with that error."""
        return delay_after(self, error) is not None

    def set_progress(self, done: float, total: float | None = None) -> None:
        for name, number in (("done", done), ("total", 0 if total is None else total)):
            if not isinstance(number, int | float) or not math.isfinite(number):
                values.refuse(name, number, "a number")
        store_field(self, "progress", codec.dump([done, total]))

    def update_meta(self, **changes: Any) -> None:
        encoded = encode_meta({**self.meta, **changes})
        self.meta.update(changes)
        store_field(self, "meta", encoded.encode())

    def info(self) -> TaskInfo:
        """As `Task.info`. It waits out an outage of the store: an error would fail the task."""
        while True:
            with suppress(StoreError):
                return self._workload.client.handle(self.id).info()
            time.sleep(1)

    def dependencies(self) -> list[Task[Any]]:
        """The tasks in `depends_on`, in order. All have ended, so `result()` does not wait."""
        return self._workload.client.handle(self.id).dependencies()

    @property
    def group(self) -> Group | None:
        """The group that it is a member of, for `group=` in its own adds."""
        group_id = self._details.member_of
        return Group(group_id, self._workload.client._backend) if group_id else None

    @property
    def items(self) -> "Sequence[CurrentTask]":
        """In a batch handler, the task of each item, in order. Elsewhere, this task alone."""
        return [self]

    # Durable calls. Each is known by its name, and by how often that name has come up.

    @overload
    def step(
        self, name: Label, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    def step(
        self, name: Label, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    def step(self, name: Label, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function and save its value. A rerun gets that value, and does not call it."""
        return self._run().step(name, function, args, kwargs)

    @overload
    async def astep(
        self, name: Label, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def astep(
        self, name: Label, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def astep(self, name: Label, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`step`, for a coroutine. A function that is not async runs on a thread."""
        return await self._run().astep(name, function, args, kwargs)

    @property
    def idempotency_key(self) -> str:
        """Inside a step: a UUID that is the same on every run of that step, and for no other."""
        return self._run().idempotency_key()

    def sleep(self, name: Label, seconds: Duration, /) -> None:
        """Leave the worker for that long, or until that time."""
        self._run().wait("sleep", name, seconds)

    async def asleep(self, name: Label, seconds: Duration, /) -> None:
        await self._run().await_("sleep", name, seconds)

    def receive(self, name: Label, /, timeout: Duration | None = None) -> Any:
        """The oldest unread message of that name. The task leaves the worker until there is one.

        Raises TimeoutError if none comes in time.
        """
        return self._run().wait("receive", name, timeout)

    async def areceive(self, name: Label, /, timeout: Duration | None = None) -> Any:
        return await self._run().await_("receive", name, timeout)

    @overload
    def spawn(
        self, name: Label, function: TaskFunction[P, Any, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Task[R]: ...
    @overload
    def spawn(
        self, name: Label, function: BatchFunction[Item, Any, R], item: Item, /
    ) -> Task[R]: ...
    @overload
    def spawn(
        self, name: Label, function: str | DjangosTask, /, *args: Any, **kwargs: Any
    ) -> Task[Any]: ...
    def spawn(self, name: Label, function: Any, /, *args: Any, **kwargs: Any) -> Task[Any]:
        """Add a task as a child of this one, once. Cancelling this task cancels it."""
        return self._workload.client.handle(self._run().spawn(name, function, args, kwargs))

    @overload
    async def aspawn(
        self, name: Label, function: TaskFunction[P, Any, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> "AsyncTask[R]": ...
    @overload
    async def aspawn(
        self, name: Label, function: BatchFunction[Item, Any, R], item: Item, /
    ) -> "AsyncTask[R]": ...
    @overload
    async def aspawn(
        self, name: Label, function: str | DjangosTask, /, *args: Any, **kwargs: Any
    ) -> "AsyncTask[Any]": ...
    async def aspawn(
        self, name: Label, function: Any, /, *args: Any, **kwargs: Any
    ) -> "AsyncTask[Any]":
        from conqueue.client.awaited import AsyncTask

        child_id = await self._run().aspawn(name, function, args, kwargs)
        return AsyncTask(self._workload.client.handle(child_id))

    @overload
    def join(self, children: "Children[R]", *, allow_failure: Literal[False] = ...) -> list[R]: ...
    @overload
    def join(self, children: "Children[R]", *, allow_failure: bool) -> list[R | Exception]: ...
    def join(self, children: "Children[R]", *, allow_failure: bool = False) -> list[Any]:
        """The results of those children, in order. The task leaves the worker until it has them.

        Raises TaskFailed as soon as one ends without a result. With `allow_failure` it waits for
        all, and gives that exception in the child's place.
        """
        return self._run().join(children, allow_failure)

    @overload
    async def ajoin(
        self, children: "Children[R]", *, allow_failure: Literal[False] = ...
    ) -> list[R]: ...
    @overload
    async def ajoin(
        self, children: "Children[R]", *, allow_failure: bool
    ) -> list[R | Exception]: ...
    async def ajoin(self, children: "Children[R]", *, allow_failure: bool = False) -> list[Any]:
        return await self._run().ajoin(children, allow_failure)

    def emit(self, data: object, /) -> None:
        """Append to the task's stream. Outside steps, the nth emit is stored once."""
        self._run().emit(data)

    async def aemit(self, data: object, /) -> None:
        await self._run().aemit(data)

    @property
    def cursor(self) -> Any:
        """The value of the last `save_cursor`, or None. Its first read enters the latest round."""
        return self._run().cursor()

    def save_cursor(self, value: object, /) -> None:
        """Save where a long loop has come to, and begin a round. The last round's steps go."""
        self._run().save_cursor(value)

    async def asave_cursor(self, value: object, /) -> None:
        await self._run().asave_cursor(value)

    def _as_adder(self) -> dict[str, str]:
        """The fields by which an add may take over the unique string of the task that makes it."""
        return {"added_by": self.id}

    def _run(self) -> "DurableRun":
        if self._durable is None:
            from conqueue.worker.child.durable.run import DurableRun  # producers need none of it

            run = DurableRun(self)
            self._durable = self._durable or run  # another thread may have been quicker
        return self._durable

    def __repr__(self) -> str:
        return f"CurrentTask({self.id!r})"


def delay_after(task: CurrentTask, error: BaseException) -> int | None:
    """The wait in ms before the task is tried again after that error, or None if it is not."""
    if task._durable and task._durable.exceptions.is_final(error):
        return None
    if task._details.member_of and isinstance(error, GroupEnded):
        return None  # a group never opens again
    if isinstance(error, Unsupported):
        return None  # the next attempt would have the same store
    return task._policy.delay_after(error, task._details.failures)


def background_of(task: CurrentTask) -> tuple[Details, Policy]:
    """For our own adapters, which need more than applications are promised."""
    return task._details, task._policy


def store_field(task: CurrentTask, field: str, value: bytes) -> None:
    try:
        task._workload.store.save(task._batch.claim, task.id, field, value)
    except StoreError as error:
        # An outage must not fail the task, or it would run again.
        log.warning("The %s of task %s was not stored: %s", field, task.id, error)
