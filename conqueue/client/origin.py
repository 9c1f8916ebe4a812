"""What the handles from one add have in common."""

import os
from dataclasses import dataclass

from conqueue.client.watcher import Watcher
from conqueue.store.pool import Pool


class Watchers:
    """Gives each process its own watcher, since threads do not survive a fork."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._watcher = Watcher(pool.topology)

    def current(self) -> Watcher:
        if self._watcher.pid != os.getpid():
            self._watcher = Watcher(self._pool.topology)
        return self._watcher


@dataclass(frozen=True)
class Origin:
    pool: Pool
    watchers: Watchers
    keeps_result: bool = True
