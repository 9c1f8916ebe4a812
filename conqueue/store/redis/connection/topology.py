"""Where the shards are, and how to open a connection to each."""

import ssl
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.credentials import CredentialProvider
from redis.retry import Retry

from conqueue.lib.exceptions import ConfigError, StoreError
from conqueue.lib.settings import Settings
from conqueue.store.redis.connection.errors import NoCredentials, explain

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
    """A single Redis, and the base of the others. Making one opens no connection."""

    in_process = False
    fails_over = False
    mode = "standalone"  # as INFO calls the servers that it connects to

    def __init__(self, settings: Settings, options: Mapping[str, Any]) -> None:
        # For advice: the setting that gave the address, and the one that would take a URL.
        self.setting = self.url_setting = settings.store_setting
        if settings.store is None:
            self.setting, self.url_setting = "REDIS_URL or REDIS_SERVER_INFO", "REDIS_URL"
        if settings.shards not in (None, 1) and self.mode != "cluster":
            raise ConfigError(
                f"SHARDS is {settings.shards}, but only a Cluster has several. Remove the "
                f"setting, or start {self.url_setting} with redis+cluster://."
            )
        self.settings = settings
        self.bases = [settings.prefix]
        self.away: set[int] = set()  # the shards that a patient call has given up on
        self.upgraded: set[int] = set()  # the shards that are known to be of our format
        self.first_node: Node = ("", 0)  # where a connection is tried first
        self.pace = Pace()
        self.may_block = True  # until BLPOP is refused
        self.has_waited = False  # whether WAIT is known to be allowed
        self._options = {**options, **FIXED_OPTIONS}
        if options.get("ssl_cert_reqs", "required") in ("none", None, ssl.CERT_NONE):
            # redis-py 6.0 leaves this on, and Python's ssl module refuses the pair.
            self._options["ssl_check_hostname"] = False
        if provider := settings.redis_server_info.get("credential_provider"):
            self._options["credential_provider"] = Credentials(provider)
        host, port = options.get("host", "localhost"), options.get("port", 6379)
        self.address = str(options.get("unix_socket_path") or f"{host}:{port}")

    @property
    def shards(self) -> range:
        return range(len(self.bases))

    def shard_of(self, text: str) -> int:
        """Where a key's tasks, or a queue's permits, belong."""
        return zlib.crc32(text.encode()) % len(self.bases)

    def node_of(self, shard: int, timeout: float, *, even_if_silent: bool = False) -> Node:
        """Raises redis-py's ConnectionError if that is not known, or the node is down."""
        return "", 0

    def shards_on(self, node: Node | None) -> Iterable[int]:
        """As far as is known, without asking. For None, those whose node is not known."""
        return [0]

    def has_moved(self, shard: int, node: Node, connecting: AbstractContextManager[object]) -> bool:
        """Whether a connection that still works leads to the wrong node.

        It may ask now and then, within `connecting`.
        """
        return False

    def note_failure(self, node: Node | None, error: BaseException, seconds: float) -> None:
        """A call failed after that long, so the shards may have moved."""

    def explain(self, error: Exception, unsure: bool) -> StoreError:
        return explain(error, self.address, self.setting, unsure)

    def channels_advice(self) -> str:
        return (
            f"Redis at {self.address} does not let this user use channels, so tasks and results "
            f"are noticed by polling, up to half a second late. Give the user "
            f"&{self.settings.prefix}* +@pubsub."
        )

    def connection(self, node: Node, timeout: float) -> Connection:
        """A new connection, which opens on first use."""
        place: dict[str, Any] = {"host": node[0], "port": node[1]} if node[1] else {}
        pool = redis.Redis(**self.options(timeout) | place).connection_pool
        return cast(Connection, pool.connection_class(**pool.connection_kwargs))

    def options(self, timeout: float) -> dict[str, Any]:
        """Keyword arguments for redis-py. The user's own timeouts win."""
        return {"socket_timeout": timeout, "socket_connect_timeout": timeout, **self._options}


class Credentials(CredentialProvider):
    """Asks the user's provider at each new connection. Its failure counts as an outage."""

    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        try:
            return self._provider.get_credentials()
        except Exception as error:  # it is the user's code
            failure = NoCredentials(f"{type(error).__name__}: {error}")
        raise failure  # with no cause: the Cluster's client reports the first cause of a chain


LARGE_BYTES = 16 * 1024
_PIECE_BYTES = 256 * 1024
_SLOWEST_BYTES_PER_SECOND = 256 * 1024
_MOST_SLOWNESS = 64


class Pace:
    """How long a large call may take: a thin link is slow, but it is not an outage."""

    def __init__(self) -> None:
        self._slowness = 1

    @contextmanager
    def sending(self, connection: Any, packed: bytes) -> Iterator[None]:
        """Send the call; read its replies in the block.

        The time limit holds for each piece, so it follows progress. Buffers on the way can hide
        that progress, so the limit also grows with the size, and doubles after each timeout.
        """
        connection.connect()
        socket, usual = connection._sock, connection.socket_timeout
        socket.settimeout(usual + self._slowness * len(packed) / _SLOWEST_BYTES_PER_SECOND)
        view, started = memoryview(packed), time.monotonic()
        try:
            pieces = (view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES))
            connection.send_packed_command(list(pieces), False)
            yield
        except redis.TimeoutError:
            self._slowness = min(2 * self._slowness, _MOST_SLOWNESS)
            raise
        else:
            if time.monotonic() - started < len(packed) / _SLOWEST_BYTES_PER_SECOND:
                self._slowness = 1  # it was an outage, or the link has recovered
        finally:
            if connection._sock is socket:
                socket.settimeout(usual)
