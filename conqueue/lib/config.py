"""The class that users subclass to configure conqueue."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any


class BaseConfig:
    """Every setting with its default. docs/settings.rst explains them."""

    REDIS_SERVER_INFO: Mapping[str, Any] = MappingProxyType(
        {"host": "localhost", "port": 6379, "db": 0}
    )
    REDIS_URL: str | None = None
    PREFIX: str = "conqueue"
    SHARDS: int | None = None
    WAIT_FOR_REPLICAS: int | None = None
    ALLOW_EVICTION: bool = False

    USE_MULTI_PROCESSING: bool = True
    POOLSIZE_PER_WORKER: int | None = None
    CONCURRENCY: int = 1
    POOL: str = "threads"
    START_METHOD: str | None = None
    LEASE_SECONDS: float = 10
    SHUTDOWN_GRACE: float = 25
    MAX_TASKS_PER_CHILD: int | None = None
    MAX_MEMORY_PER_CHILD_MB: int | None = None

    TASK_MODULES: Sequence[str] = ()
    QUEUES: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    RETRY_BEHAVIOUR: tuple[bool, int] = (True, 100)
    RETRY_BACKOFF: tuple[float, float] = (1, 300)
    CRASH_RETRIES: int = 3
    TASK_TIMEOUT: float | None = None
    RESULT_TTL: float = 500
    FAILED_TTL: float | None = None
    MAX_PAYLOAD_BYTES: int = 8 * 1024 * 1024
    SCHEDULES: Mapping[str, Mapping[str, Any]] = MappingProxyType({})

    HTTP_ALLOWED_HOSTS: Sequence[str] = ()
    HTTP_SIGNING_SECRET: str | None = None
    HTTP_TIMEOUT: float = 60
    HTTP_MAX_ANSWER_BYTES: int = 10 * 1024 * 1024
    WEB_TOKEN: str | None = None
