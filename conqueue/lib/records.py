"""What the client reports. Records are frozen and hold no connection."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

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


class Progress(NamedTuple):
    done: float
    total: float | None


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """A task at one moment. `data` is gone once it has ended, unless it failed."""

    id: str
    queue: str
    status: Status
    waiting_for: str | None  # in words, if more than a free child is needed
    type: str | None  # the name of its function or job
    data: Any
    key: str | None
    meta: dict[str, Any]
    progress: Progress | None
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
    paused: bool
    oldest_wait_seconds: float  # of the queued task that is next; 0 if there is none


@dataclass(frozen=True, kw_only=True)
class Holding:
    """Tasks that a child has claimed together, and has not finished."""

    queue: str
    task_ids: list[str]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ChildInfo:
    pid: int
    memory_bytes: int | None
    running: list[Holding]


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    id: str
    host: str
    pid: int
    queues: list[str]
    started_at: datetime
    children: list[ChildInfo]


@dataclass(frozen=True, kw_only=True)
class ScheduleInfo:
    name: str
    queue: str
    cron: str | None
    every_seconds: float | None
    timezone: str
    in_code: bool  # declared by a setting or a decorator, not added at run time
    next_run_at: datetime
    last_run_at: datetime | None
    last_task_id: str | None


@dataclass(frozen=True, kw_only=True)
class FailureGroup:
    """A queue's failed tasks whose errors differ only in numbers, URLs and quoted text."""

    id: str
    queue: str
    error: str
    count: int
    first_at: datetime
    last_at: datetime
    last_task_id: str
