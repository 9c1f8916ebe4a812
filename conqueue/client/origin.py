"""What the handles from one add have in common."""

import os
from typing import NamedTuple

from conqueue.client.watcher import Watcher
from conqueue.lib.registry import Registry
from conqueue.lib.typed.signature import Signature
from conqueue.store.redis.connection.pool import Pool


class Watchers:
    """Gives each process its own watcher, since threads do not survive a fork."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._watcher = Watcher(pool.topology)

    def current(self) -> Watcher:
        if self._watcher.pid != os.getpid() or self._watcher.topology is not self._pool.topology:
            self._watcher = Watcher(self._pool.topology)
        return self._watcher


class Origin(NamedTuple):
    pool: Pool
    watchers: Watchers
    registry: Registry
    keeps_result: bool = True
    signature: Signature | None = None
    added_ms: int | None = None  # by the store's clock; known only for an add with options

    @property
    def is_hooked(self) -> bool:
        return bool(self.registry.hooks["task_ended"])
