"""Settings given as keywords, on top of a configuration class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from conqueue.lib import values
from conqueue.lib.config import BaseConfig
from conqueue.lib.exceptions import ConfigError

Config = type[BaseConfig] | BaseConfig


class SettingKeywords(TypedDict, total=False):
    """BaseConfig's settings again, since a type checker cannot read keywords from a class."""

    REDIS_SERVER_INFO: Mapping[str, Any]
    REDIS_URL: str | None
    PREFIX: str
    SHARDS: int | None
    WAIT_FOR_REPLICAS: int | None
    ALLOW_EVICTION: bool

    USE_MULTI_PROCESSING: bool
    POOLSIZE_PER_WORKER: int | None
    CONCURRENCY: int
    POOL: str
    START_METHOD: str | None
    LEASE_SECONDS: float
    SHUTDOWN_GRACE: float
    MAX_TASKS_PER_CHILD: int | None
    MAX_MEMORY_PER_CHILD_MB: int | None

    TASK_MODULES: Sequence[str]
    QUEUES: Mapping[str, Mapping[str, Any]]
    RETRY_BEHAVIOUR: tuple[bool, int]
    RETRY_BACKOFF: tuple[float, float]
    CRASH_RETRIES: int
    TASK_TIMEOUT: float | None
    RESULT_TTL: float
    FAILED_TTL: float | None
    MAX_PAYLOAD_BYTES: int
    SCHEDULES: Mapping[str, Mapping[str, Any]]

    HTTP_ALLOWED_HOSTS: Sequence[str]
    HTTP_SIGNING_SECRET: str | None
    HTTP_TIMEOUT: float
    HTTP_MAX_ANSWER_BYTES: int
    WEB_TOKEN: str | None


def with_keywords(config: Config, keywords: Mapping[str, object]) -> Config:
    """A configuration in which the keywords win. `config` itself stays as it is."""
    if not keywords:
        return config
    values.check_names("setting", keywords, SettingKeywords.__annotations__)
    if not issubclass(config if isinstance(config, type) else type(config), BaseConfig):
        raise ConfigError(f"Conqueue() takes a subclass of BaseConfig, not {type(config)}.")
    if _names_a_server(keywords.get("REDIS_SERVER_INFO")):
        keywords = {"REDIS_URL": None, **keywords}  # or the class's URL would win
    if isinstance(config, _Overridden):
        return _Overridden(config._base, {**config._keywords, **keywords})
    return _Overridden(config, keywords)


class _Overridden(BaseConfig):
    def __init__(self, base: Config, keywords: Mapping[str, object]) -> None:
        inherited = {name: getattr(base, name) for name in dir(base) if not name.startswith("_")}
        vars(self).update(inherited, **keywords)
        self._base = base
        self._keywords = keywords

    def __reduce__(self) -> tuple[Callable[..., BaseConfig], tuple[object, ...]]:
        """The class goes by reference, since its values need not pickle."""
        return _Overridden, (self._base, self._keywords)


def _names_a_server(info: object) -> bool:
    """A credential_provider alone is a login for the server that the URL names."""
    return isinstance(info, Mapping) and list(info) != ["credential_provider"]
