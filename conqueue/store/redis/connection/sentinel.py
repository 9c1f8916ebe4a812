"""One primary, which Sentinel names."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import redis
import redis.sentinel

from conqueue.lib.settings import Settings
from conqueue.store.redis.connection.topology import Node, Topology

_ASK_SECONDS = 1.0
# A primary that is cut off from the sentinels is replaced without ever hearing of it.
_TRUST_SECONDS = 5.0
_LOGIN = ("username", "password", "credential_provider")


class Sentinel(Topology):
    fails_over = True

    def __init__(
        self, settings: Settings, options: Mapping[str, Any], nodes: Sequence[Node], master: str
    ) -> None:
        own = {
            k.removeprefix("sentinel_"): v for k, v in options.items() if k.startswith("sentinel_")
        }
        super().__init__(
            settings, {k: v for k, v in options.items() if not k.startswith("sentinel_")}
        )
        self.address = ",".join(f"{host}:{port}" for host, port in nodes) + f"/{master}"
        self._sentinels, self.first_node = list(nodes), nodes[0]
        self._master = master
        # Sentinels often have no password, or else the primary's.
        shared = {name: self._options[name] for name in _LOGIN if name in self._options}
        self._logins = [own] if own else [{}, shared] if shared else [{}]
        self._primary: Node | None = None
        self._asked_at = 0.0

    def node_of(self, shard: int, timeout: float, *, even_if_silent: bool = False) -> Node:
        primary = self._primary = self._primary or self._ask(timeout)
        return primary

    def has_moved(self, shard: int, node: Node, connecting: AbstractContextManager[object]) -> bool:
        if time.monotonic() > self._asked_at + _TRUST_SECONDS:
            # The primary works, with or without its sentinels.
            with connecting, suppress(redis.RedisError):
                self._primary = self._ask(_ASK_SECONDS)
        return self._primary not in (None, node)

    def note_failure(self, node: Node | None, error: BaseException, seconds: float) -> None:
        self._primary = None

    def _ask(self, timeout: float) -> Node:
        self._asked_at = time.monotonic()
        options = self.options(min(timeout, _ASK_SECONDS))
        for name in (*_LOGIN, "db"):
            options.pop(name, None)
        for login in list(self._logins):
            sentinel = redis.sentinel.Sentinel(self._sentinels, sentinel_kwargs=options | login)
            try:
                host, port = sentinel.discover_master(self._master)
            except redis.sentinel.MasterNotFoundError as error:
                if "Authentication" not in str(error):
                    if "Timeout" not in str(error):
                        sentinel.sentinels[0].ping()  # that error hides the cause; this raises it
                    raise redis.ConnectionError(
                        f"no sentinel names a primary {self._master!r}"
                    ) from None
                continue
            finally:
                for client in sentinel.sentinels:
                    client.close()
            # Whoever answered is asked first next time.
            first = sentinel.sentinels[0].connection_pool.connection_kwargs
            self._sentinels = sorted(self._sentinels, key=(first["host"], first["port"]).__ne__)
            self._logins = [login]
            return host, port
        raise redis.AuthenticationError(
            f"at the sentinels; add ?sentinel_password=... to {self.url_setting}"
        )
