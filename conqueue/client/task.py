"""A handle on one task."""

import threading
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from conqueue.client.waiting import Wait
from conqueue.lib import advice
from conqueue.lib.exceptions import TaskNotFound
from conqueue.lib.records import Status, TaskInfo
from conqueue.store.redis import control, queries

if TYPE_CHECKING:
    from conqueue.client.origin import Origin

R_co = TypeVar("R_co", covariant=True)


@advice.on_attributes(advice.FOR_TASKS)
class Task(Generic[R_co]):
    """Holds only an id; each method asks Redis.

    `is_new` is False if `unique` or `task_id` made the add return a task that was there already.
    It is None on a handle that no add made.
    """

    __slots__ = ("_origin", "id", "is_new")

    def __init__(self, task_id: str, origin: "Origin", is_new: bool | None = None) -> None:
        self.id = task_id
        self.is_new = is_new
        self._origin = origin

    def result(self, timeout: float | timedelta | None = None) -> R_co:
        """Wait for the handler's return value, for ever unless `timeout` is given in seconds.

        Raises TaskFailed if the task ends without one, and TimeoutError if time runs out.
        """
        wait = self.wait(timeout)
        if not wait.look():
            woken = threading.Event()
            with wait.watching(woken.set):
                while not wait.look():
                    woken.wait(wait.seconds_to_next_look())
                    woken.clear()
        return cast(R_co, wait.value())

    def wait(self, timeout: float | timedelta | None) -> Wait:
        """The steps of `result`, for a caller that sleeps in its own way."""
        return Wait(self.id, self._origin, timeout)

    def cancel(self) -> bool:
        """Keep it from starting, or stop it. False if it had ended."""
        ttls_ms = self._origin.registry.result_ttls_ms()
        return control.cancel(self._origin.pool, self.id, ttls_ms, hooked=self._origin.is_hooked)

    def retry(self) -> bool:
        """Run a failed task again, with fresh budgets. False if it is not failed."""
        return control.retry(self._origin.pool, self.id)

    def delete(self) -> bool:
        """Remove a failed task for good. False if it is not failed."""
        return control.delete_failed(self._origin.pool, self.id)

    def dependencies(self) -> list["Task[Any]"]:
        """The tasks in its `depends_on`, until it has succeeded, been cancelled or expired."""
        origin = self._origin._replace(keeps_result=True, signature=None)
        return [Task(parent, origin) for parent in queries.parents(origin.pool, self.id)]

    def status(self) -> Status:
        return self._look_up("data", "result").status

    def info(self) -> TaskInfo:
        return self._look_up()

    def _look_up(self, *skip: str) -> TaskInfo:
        info = queries.look_up(self._origin.pool, self.id, skip=skip)
        if info is None:
            raise TaskNotFound(f"There is no task {self.id!r}: it is unknown or no longer kept.")
        return info

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Task({self.id!r})"
