"""What the client reports. Records are frozen and hold no connection."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

Status = Literal[
    "waiting", "scheduled", "queued", "running", "succeeded", "failed", "cancelled", "expired"
]
STATUSES: tuple[Status, ...] = get_args(Status)
ENDED: frozenset[Status] = frozenset({"succeeded", "failed", "cancelled", "expired"})
# The statuses by which a queue's tasks can be counted and listed.
LISTED: tuple[Status, ...] = ("queued", "running", "scheduled", "waiting", "failed")


@dataclass(frozen=True, kw_only=True)
class TaskError:
    """How one attempt went wrong."""

    type: str
    message: str
    traceback: str
    class_path: str
    attempt: int
    at: datetime
    worker: str | None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """A task at one moment. `data` is gone once it has ended, unless it failed."""

    id: str
    queue: str
    status: Status
    data: Any
    result: Any
    result_error: str | None
    attempts: int
    errors: list[TaskError]
    added_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    worker: str | None


@dataclass(frozen=True, kw_only=True)
class QueueStats:
    """A queue's tasks, counted by status."""

    name: str
    queued: int
    running: int
    scheduled: int
    waiting: int
    failed: int
