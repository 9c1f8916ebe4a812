"""Everything that conqueue raises, and what handlers raise to steer it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conqueue.lib.records import Status, TaskError


class ConqueueError(Exception):
    """The base of conqueue's errors."""


class ConfigError(ConqueueError, ValueError):
    """A setting, option or registration is wrong."""


class QueueNameError(ConqueueError, ValueError):
    """A queue's name is not allowed."""


class PayloadError(ConqueueError, ValueError):
    """A payload or result cannot be stored or read back as it is."""


class StoreError(ConqueueError):
    """The store is unreachable, full or refusing.

    After an add, `added` has the ids that were stored and `unsure` those that may have been.
    """

    def __init__(
        self, message: str, *, added: Sequence[str] = (), unsure: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.added = list(added)
        self.unsure = list(unsure)


class WorkerError(ConqueueError):
    """A worker cannot go on, because its children fail to start."""


class MissingExtra(ConfigError, ImportError):
    """A feature needs one of the package's extras, which is not installed."""


class Unsupported(ConfigError):
    """A feature needs an optional part of the store, which this store lacks."""


class ProcessDied(ConqueueError):
    """A task's error: its process died. A task_failed hook is given one."""


class DependencyFailed(ConqueueError):
    """A task's error: one of its parents did not succeed."""


class NoHandler(ConqueueError):
    """A task's error: for an hour, no worker had its handler."""


class TaskNotFound(ConqueueError, LookupError):
    """No task has this id, or its result is no longer kept."""


class ParentNotFound(TaskNotFound):
    """A task that `depends_on` names is unknown, or its result is no longer kept."""


class TaskEnded(ConqueueError):
    """A message was sent to a task that has ended."""


class GroupEnded(TaskEnded):
    """A group takes no more members, because it has ended or was cancelled."""


class StepError(ConfigError):
    """A durable call was made in a place, or in a way, that a rerun could not follow."""


class LimitExceeded(ConqueueError):
    """A durable task has too many steps, values or unread messages."""


class ScheduleNotFound(ConqueueError, LookupError):
    """No schedule has this name."""


class TaskFailed(ConqueueError):
    """A task ended without a result: it failed, was cancelled or expired."""

    def __init__(self, task_id: str, status: "Status", error: "TaskError | None") -> None:
        super().__init__(task_id, status, error)
        self.task_id = task_id
        self.status = status
        self.error = error
        self.traceback = error.traceback if error else ""

    def __str__(self) -> str:
        ending = "was cancelled" if self.status == "cancelled" else self.status
        cause = f": {self.error}" if self.error and self.status == "failed" else "."
        return f"Task {self.task_id} {ending}{cause}\n\n{self.traceback}".rstrip()


class TaskTimeout(BaseException):
    """Raised in a handler that has run out of time. `except Exception` does not catch it."""


class TaskCancelled(BaseException):
    """Raised in a handler whose task was cancelled. `except Exception` does not catch it."""


class TaskInterrupted(BaseException):
    """Raised in a handler whose worker stops, and can wait no longer. The task runs again."""


class Suspended(BaseException):
    """Unwinds a durable task's handler, as when it must wait. It is no failure, and not public."""


class GiveUp(Exception):
    """Raise it in a handler to fail the task now, whatever retries it has left."""


class Later(Exception):
    """Raise it in a handler to run the task again after `delay` seconds, spending no retry.

    With `whole_key`, no other task of its key starts in that time either.
    """

    def __init__(self, delay: float | timedelta = 0, *, whole_key: bool = False) -> None:
        from conqueue.lib import values  # it imports this module

        super().__init__(delay)
        self.whole_key = whole_key
        self.delay_ms = values.milliseconds(values.seconds("Later's delay", delay))


class RetryIn(Exception):
    """Raise it in a handler to fail the attempt, and wait at least `delay` seconds to retry."""

    def __init__(self, delay: float | timedelta, message: str = "") -> None:
        super().__init__(delay, message)
        self.delay_ms = Later(delay).delay_ms

    def __str__(self) -> str:
        return str(self.args[1])


def not_unicode(error: UnicodeEncodeError) -> ConfigError:
    return ConfigError(f"{error.object!r:.100} is not valid Unicode.")


def missing_parent(task_id: str) -> ParentNotFound:
    return ParentNotFound(
        f"depends_on names {task_id!r}, which is unknown or whose result is gone."
    )


def group_refusal(group_id: str, status: str) -> ConqueueError:
    """Why a group takes no more members. `status` may be "unknown"."""
    if status == "unknown":
        return TaskNotFound(f"There is no group {group_id!r}: it is unknown or no longer kept.")
    how = "was cancelled" if status == "cancelled" else "has ended"
    return GroupEnded(f"The group {group_id} {how}, so it takes no more members. Open another.")
