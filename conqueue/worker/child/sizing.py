"""How many tasks a child claims at once, and after how many it is replaced."""

import resource
import sys

from conqueue.store.contract import Room
from conqueue.worker.journal import LOG_LIMIT
from conqueue.worker.logs.defaults import log

# A batch is about this much work, or as much as keeps the wait for the store to a twentieth of it.
_LEAST_NS, _MOST_NS, _ROUND_TRIPS = 10_000_000, 100_000_000, 20
MAX_BATCH = 1400
QUICK_SECONDS = 0.02
_OVERHEAD_BYTES = 56  # of a task, in a journal
_REMEMBERED_QUEUES = 32
_MAX_GUESS = 16


class BatchSizes:
    """For a serial child. Of very many queues it remembers the latest, and guesses for the rest."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self.room = Room(1, self._sizes)
        self.note_round_trip(0)

    def note_round_trip(self, seconds: float) -> None:
        self._target_ns = min(max(_LEAST_NS, int(seconds * 1e9) * _ROUND_TRIPS), _MOST_NS)
        self.close_after_ns = self._target_ns * 8 // 5  # no task of a batch starts later than this

    def note_batch(self, queue: str, ran: int, elapsed_ns: int, task_bytes: int) -> None:
        """It grows by steps, and shrinks at once."""
        most = min(MAX_BATCH, LOG_LIMIT * 3 // 4 // (task_bytes + _OVERHEAD_BYTES))
        fits = self._target_ns * ran // max(elapsed_ns, 1)
        size = max(1, min(most, fits, max(self._sizes.pop(queue, 1), 4 * ran)))
        self._sizes[queue] = size
        if len(self._sizes) > _REMEMBERED_QUEUES:
            del self._sizes[next(iter(self._sizes))]
            self.room = Room(min(size, _MAX_GUESS), self._sizes)


def slots_per_claim(concurrency: int) -> int:
    """How many free slots one claim of slow tasks fills.

    Tasks that start together tend to end together, and then each slot stays empty until all have
    been settled and replaced. So slow tasks are claimed a few at a time, and drift apart.
    """
    return max(concurrency // 16, 4)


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
