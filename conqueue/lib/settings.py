"""A configuration class, checked and frozen."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from conqueue.lib import values
from conqueue.lib.config import BaseConfig, Config, check_is_config, is_only_a_login
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.http_tasks import HttpSettings, read_allowed_hosts, read_signing_key
from conqueue.lib.policy import Policy
from conqueue.lib.queues import QueueSettings, read_queues
from conqueue.lib.schedules import Schedule, read_schedules

T = TypeVar("T")
_NAMES = [name for name in vars(BaseConfig) if name.isupper()]
# A class that worked before these were settings may have its own attribute with a similar name.
_ADDED_LATER = {"FAILED_TTL", "OUTBOX_URL", "STORE"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    store: str | type | None = field(repr=False)  # None is the Redis of `redis_server_info`
    store_setting: str  # the name under which that was given
    redis_server_info: Mapping[str, Any] = field(repr=False)
    prefix: str
    shards: int | None
    wait_for_replicas: int | None
    allow_eviction: bool
    outbox_url: str | None = field(repr=False)
    use_multi_processing: bool
    pool_size: int | None
    concurrency: int
    pool: str
    start_method: str
    lease_seconds: float
    shutdown_grace: float
    max_tasks_per_child: int | None
    max_memory_per_child_mb: int | None
    task_modules: tuple[str, ...]
    policy: Policy
    queues: Mapping[str, QueueSettings]
    crash_retries: int
    failed_ttl: float | None
    max_payload_bytes: int
    schedules: Mapping[str, Schedule]
    http: HttpSettings
    web_token: str | None = field(repr=False)

    @property
    def weights(self) -> dict[str, float]:
        return {name: queue.weight for name, queue in self.queues.items() if queue.weight}

    def policy_of(self, queue: str) -> Policy:
        return self.queues[queue].policy if queue in self.queues else self.policy


def read_settings(config: Config) -> Settings:
    """Raises ConfigError for a wrong value or a misspelt name."""
    check_is_config(config)
    _check_spelling(config)

    def read(name: str, reader: Callable[..., T], *bounds: object) -> T:
        return reader(name, getattr(config, name), *bounds)

    def optional(name: str, reader: Callable[..., T], *bounds: object) -> T | None:
        return None if getattr(config, name) is None else read(name, reader, *bounds)

    policy = Policy(
        retries=read("RETRY_BEHAVIOUR", _retries),
        backoff=read("RETRY_BACKOFF", values.backoff),
        timeout=optional("TASK_TIMEOUT", values.positive_seconds),
        result_ttl=read("RESULT_TTL", values.seconds),
    )
    pool = read("POOL", values.choice, "threads", "gevent")
    max_bytes = read("MAX_PAYLOAD_BYTES", values.whole, 1, 500 * 1024 * 1024)
    store_setting, store = _store(config)
    return Settings(
        store=store,
        store_setting=store_setting,
        redis_server_info=read("REDIS_SERVER_INFO", _server_info),
        prefix=read("PREFIX", _prefix),
        shards=optional("SHARDS", values.whole, 1, 256),
        wait_for_replicas=optional("WAIT_FOR_REPLICAS", values.whole),
        allow_eviction=read("ALLOW_EVICTION", values.flag),
        outbox_url=read("OUTBOX_URL", _outbox_url),
        use_multi_processing=read("USE_MULTI_PROCESSING", values.flag),
        pool_size=optional("POOLSIZE_PER_WORKER", values.whole, 1),
        concurrency=read("CONCURRENCY", values.whole, 1, 10_000),
        pool=pool,
        start_method=_start_method(optional("START_METHOD", values.choice, "fork", "fresh"), pool),
        lease_seconds=read("LEASE_SECONDS", values.positive_seconds),
        shutdown_grace=read("SHUTDOWN_GRACE", values.seconds),
        max_tasks_per_child=optional("MAX_TASKS_PER_CHILD", values.whole, 1),
        max_memory_per_child_mb=optional("MAX_MEMORY_PER_CHILD_MB", values.whole, 1),
        task_modules=read("TASK_MODULES", values.words, "['myapp.tasks']"),
        policy=policy,
        queues=read("QUEUES", read_queues, policy),
        crash_retries=read("CRASH_RETRIES", values.whole),
        failed_ttl=optional("FAILED_TTL", values.seconds),
        max_payload_bytes=max_bytes,
        schedules=read("SCHEDULES", read_schedules, max_bytes),
        http=HttpSettings(
            allowed_hosts=read("HTTP_ALLOWED_HOSTS", read_allowed_hosts),
            signing_key=optional("HTTP_SIGNING_SECRET", read_signing_key),
            timeout=read("HTTP_TIMEOUT", values.positive_seconds),
            max_answer_bytes=read("HTTP_MAX_ANSWER_BYTES", values.whole, 1, 64 * 1024 * 1024),
        ),
        web_token=read("WEB_TOKEN", _web_token),
    )


def _check_spelling(config: object) -> None:
    for name in dir(config):
        if name in _NAMES or name.startswith("_") or callable(value := getattr(config, name)):
            continue
        for setting in (one for one in _NAMES if one not in _ADDED_LATER):
            # Two edits would turn the shortest names into other words: POOL into PORT.
            if values.edits(name.upper(), setting) <= (2 if len(setting) > 4 else 1):
                secret = setting.startswith("REDIS") or setting.endswith(("SECRET", "TOKEN"))
                shown = name if secret else f"{name} = {value!r:.200}"
                raise ConfigError(f"{shown} is not a setting; did you mean {setting}?")


def _store(config: Config) -> tuple[str, str | type | None]:
    """The environment names the store only if the code does not."""
    given: dict[str, object] = {"STORE": config.STORE, "REDIS_URL": config.REDIS_URL}
    info = config.REDIS_SERVER_INFO
    if info is BaseConfig.REDIS_SERVER_INFO or is_only_a_login(info):
        given |= {n: os.environ.get(n) or None for n in ("CONQUEUE_STORE", "CONQUEUE_REDIS_URL")}
    for name, value in given.items():
        if isinstance(value, str):
            return name, value.strip()
        if isinstance(value, type) and name == "STORE":
            return name, value
        if value is not None:
            example = "sqlite:///tasks.db" if name == "STORE" else "redis://host:6379/0"
            values.refuse(f"The type of {name}", type(value), f"a string, such as {example!r}")
    return "REDIS_SERVER_INFO", None


def _outbox_url(name: str, value: Any) -> str | None:
    if hasattr(value, "render_as_string"):  # SQLAlchemy's URL, whose `str` hides the password
        value = value.render_as_string(hide_password=False)
    value = os.environ.get("CONQUEUE_OUTBOX_URL", "") if value is None else value
    if not isinstance(value, str):
        fix = "a string, such as 'postgresql+psycopg://host/shop'"
        values.refuse(f"The type of {name}", type(value), fix)
    return value.strip() or None


def _server_info(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        fix = "a dict, such as {'host': 'localhost'}, or give a URL as REDIS_URL"
        values.refuse(f"The type of {name}", type(value), fix)
    info = dict(value)
    for key, least, most in (("port", 1, 65535), ("db", 0, 2**31)):
        if key in info:
            info[key] = values.whole(f"{name}[{key!r}]", info[key], least, most)
    for key in ("socket_timeout", "socket_connect_timeout"):
        if (timeout := info.pop(key, None)) is not None:
            info[key] = values.positive_seconds(f"{name}[{key!r}]", timeout)
    provider = info.get("credential_provider")
    if provider is not None and not callable(getattr(provider, "get_credentials", None)):
        fix = "one of redis-py's CredentialProvider objects"
        values.refuse(f"The type of {name}['credential_provider']", type(provider), fix)
    return info


def _start_method(chosen: str | None, pool: str) -> str:
    if pool == "gevent" and chosen == "fork":
        values.refuse("START_METHOD", chosen, "'fresh', since gevent must patch before any import")
    return chosen or ("fork" if sys.platform == "linux" and pool != "gevent" else "fresh")


def _web_token(name: str, value: object) -> str | None:
    value = value or os.environ.get("CONQUEUE_WEB_TOKEN") or ""
    if not isinstance(value, str) or not (value.isascii() and value.strip().isprintable()):
        raise ConfigError(f"{name} must be a string of printable ASCII characters.")
    return value.strip() or None


def _prefix(name: str, value: object) -> str:
    if (
        not isinstance(value, str)
        or not value.isprintable()
        or not re.fullmatch(r"[^:#{}]+", value)
    ):
        values.refuse(name, value, "a name without any of :#{}, such as 'conqueue'")
    return value


def _retries(name: str, value: object) -> int:
    enabled, count = values.pair(name, value, "(True, 100)")
    retries = values.whole(f"{name}[1]", count)
    return retries if values.flag(f"{name}[0]", enabled) else 0
