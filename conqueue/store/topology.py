"""Where the shards are, and how to open a connection to each."""

import zlib
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection, parse_url
from redis.retry import Retry

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.settings import Settings

Node = tuple[str, int]
Connection = AbstractConnection

# redis-py's defaults differ by version, and it would send a write again by itself.
FIXED_OPTIONS: Mapping[str, Any] = {
    "retry": Retry(NoBackoff(), 0),
    "protocol": 2,
    "decode_responses": False,
    "health_check_interval": 0,
}


class Topology:
    """A single Redis. Making one opens no connection."""

    in_process = False

    def __init__(self, settings: Settings, options: Mapping[str, Any]) -> None:
        self.settings = settings
        self.bases = [settings.prefix]
        self._options = {**options, **FIXED_OPTIONS}
        host, port = options.get("host", "localhost"), options.get("port", 6379)
        self.address = str(options.get("unix_socket_path") or f"{host}:{port}")

    def shard_of(self, text: str) -> int:
        """Where a key's tasks, or a queue's permits, belong."""
        return zlib.crc32(text.encode()) % len(self.bases)

    def node_of(self, shard: int, timeout: float) -> Node:
        return "", 0

    def forget(self) -> None:
        """Called after a failure: the shards may have moved."""

    def connection(self, node: Node, timeout: float) -> Connection:
        """A new connection, which opens on first use. The user's own timeouts win."""
        pool = redis.Redis(**self.options(timeout), **self.place(node)).connection_pool
        return cast(Connection, pool.connection_class(**pool.connection_kwargs))

    def options(self, timeout: float) -> dict[str, Any]:
        return {"socket_timeout": timeout, "socket_connect_timeout": timeout, **self._options}

    def place(self, node: Node) -> dict[str, Any]:
        return {}


def find_topology(settings: Settings) -> Topology:
    """Raises ConfigError, without the password, if the address or an option is wrong."""
    url = settings.redis_url
    if url and url.lower().startswith("memory://"):
        from conqueue.store.memory import Memory

        return Memory(settings, url.partition("://")[2])
    try:
        topology = Topology(settings, settings.redis_server_info if url is None else _read(url))
        topology.connection(("localhost", 0), 1)
    except ConfigError:
        raise
    except (TypeError, redis.RedisError) as error:
        name = "REDIS_SERVER_INFO" if url is None else "REDIS_URL"
        raise ConfigError(f"{name} has an option that redis-py refuses: {error}") from None
    return topology


def _read(url: str) -> dict[str, Any]:
    """The URL as keyword arguments for redis.Redis."""
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in ("redis", "rediss", "unix"):
        found = f"the scheme {scheme!r}" if separator else "no scheme"
        raise ConfigError(f"REDIS_URL has {found}; start it with redis://, rediss:// or unix://.")
    try:
        options: dict[str, Any] = parse_url(f"{scheme}://{rest}")  # type: ignore[no-untyped-call]
        if scheme != "unix":
            int(urlsplit(url).path.strip("/") or 0)  # redis-py would silently use database 0
    except ValueError:
        # The parser's own message can quote a piece of the password.
        raise ConfigError(
            f"REDIS_URL cannot be read; write it as {scheme}://[user:password@]host:port/db, "
            "with any of /?#@[] in the password percent-encoded."
        ) from None
    options.pop("connection_class", None)
    if scheme == "unix":
        options["unix_socket_path"] = options.pop("path", None)
    return {**options, "ssl": True} if scheme == "rediss" else options
