"""When a child has done enough, and is replaced."""

import resource
import sys

from conqueue.store.contract import Room
from conqueue.worker.logs.defaults import log

_RSS_UNITS_PER_MB = 1024 * 1024 if sys.platform == "darwin" else 1024


class Recycling:
    def __init__(self, max_tasks: int | None = None, max_memory_mb: int | None = None) -> None:
        self._tasks_left = max_tasks
        self._max_memory_mb = max_memory_mb
        self._too_large = False
        self.watches_memory = max_memory_mb is not None

    @property
    def is_due(self) -> bool:
        return self._too_large or (self._tasks_left is not None and self._tasks_left <= 0)

    def count(self, tasks: int) -> None:
        if self._tasks_left is not None:
            self._tasks_left -= tasks

    def limit(self, room: Room | None) -> Room | None:
        return room and room.at_most(self._tasks_left)

    def is_too_large(self) -> bool:
        """Asked after each task."""
        if self._max_memory_mb is not None and not self._too_large:
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_PER_MB
            if peak_mb > self._max_memory_mb:
                log.info("Replacing a child that reached %d MB (MAX_MEMORY_PER_CHILD_MB)", peak_mb)
                self._too_large = True
        return self._too_large
