"""What the client reports. Records are frozen and hold no connection."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Status = Literal[
    "waiting", "scheduled", "queued", "running", "succeeded", "failed", "cancelled", "expired"
]
ENDED: frozenset[Status] = frozenset({"succeeded", "failed", "cancelled", "expired"})
# The statuses by which a queue's tasks can be counted and listed.
LISTED: tuple[Status, ...] = ("queued", "running", "scheduled", "waiting", "failed")


class TaskError(Struct, frozen=True, kw_only=True):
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


class TaskInfo(Struct, frozen=True, kw_only=True):
    """A task at one moment. Once it has ended, `data` is gone unless it failed or is kept."""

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
    first_started_at: datetime | None
    started_at: datetime | None  # of its latest attempt
    ended_at: datetime | None
    worker: str | None


class QueueStats(Struct, frozen=True, kw_only=True):
    """A queue's tasks, counted by status."""

    name: str
    queued: int
    running: int
    scheduled: int
    waiting: int
    failed: int
    paused: bool
    oldest_wait_seconds: float  # of the queued task that is next; 0 if there is none


class Holding(Struct, frozen=True, kw_only=True):
    """Tasks that a child has claimed together, and has not finished."""

    queue: str
    task_ids: list[str]
    seconds: float


class ChildInfo(Struct, frozen=True, kw_only=True):
    pid: int
    memory_bytes: int | None
    running: list[Holding]


class WorkerInfo(Struct, frozen=True, kw_only=True):
    id: str
    host: str
    pid: int
    queues: list[str]
    started_at: datetime
    children: list[ChildInfo]


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    name: str
    queue: str
    cron: str | None
    every_seconds: float | None
    timezone: str
    in_code: bool  # declared by a setting or a decorator, not added at run time
    next_run_at: datetime
    last_run_at: datetime | None
    last_task_id: str | None


class FailureGroup(Struct, frozen=True, kw_only=True):
    """A queue's failed tasks whose errors differ only in numbers, URLs and quoted text."""

    id: str
    queue: str
    error: str
    count: int
    first_at: datetime
    last_at: datetime
    last_task_id: str


class Addition(Struct, kw_only=True):
    """What an around_add hook sees. It may add to `meta` before it yields, and read `ids` after."""

    queue: str
    count: int
    meta: dict[str, Any]
    ids: list[str]
