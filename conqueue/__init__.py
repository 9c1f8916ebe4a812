"""A task queue on Redis: simple, crash-safe and fast."""

from conqueue.client.client import Client
from conqueue.client.queue import Queue
from conqueue.client.task import Task
from conqueue.conqueue import Conqueue
from conqueue.lib.config import BaseConfig
from conqueue.lib.exceptions import (
    ConfigError,
    ConqueueError,
    PayloadError,
    QueueNameError,
    StoreError,
    TaskFailed,
    TaskNotFound,
    TaskTimeout,
    WorkerError,
)
from conqueue.lib.records import QueueStats, Status, TaskError, TaskInfo
from conqueue.worker.worker import Worker

__all__ = [
    "BaseConfig",
    "Client",
    "ConfigError",
    "Conqueue",
    "ConqueueError",
    "PayloadError",
    "Queue",
    "QueueNameError",
    "QueueStats",
    "Status",
    "StoreError",
    "Task",
    "TaskError",
    "TaskFailed",
    "TaskInfo",
    "TaskNotFound",
    "TaskTimeout",
    "Worker",
    "WorkerError",
]
