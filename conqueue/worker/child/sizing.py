"""How many tasks a child claims at once."""

from conqueue.store.contract import Room

TARGET_NS = 10_000_000
CLOSE_AFTER_NS = 16_000_000  # no task of a batch starts later than this
MAX_BATCH = 1000
QUICK_SECONDS = 0.02
# Redis writes four 20 KB blocks of a reply and then serves others. A child that must wait out
# another's script for the rest falls into step with it, and Redis idles while both run their tasks.
_REPLY_BYTES, _OVERHEAD_BYTES = 80_000, 36
_REMEMBERED_QUEUES = 32
_MAX_GUESS = 16


class BatchSizes:
    """For a serial child. Of very many queues it remembers the latest, and guesses for the rest."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self.room = Room(1, self._sizes)

    def note_batch(self, queue: str, ran: int, elapsed_ns: int, record_bytes: int) -> None:
        most = max(MAX_BATCH // 2, _REPLY_BYTES // (record_bytes + _OVERHEAD_BYTES))
        size = min(most, next_size(self._sizes.pop(queue, 1), ran, elapsed_ns))
        self._sizes[queue] = size
        if len(self._sizes) > _REMEMBERED_QUEUES:
            del self._sizes[next(iter(self._sizes))]
            self.room = Room(min(size, _MAX_GUESS), self._sizes)


def next_size(size: int, ran: int, elapsed_ns: int) -> int:
    """About TARGET_NS of work, by the last batch. It grows by steps and shrinks at once."""
    fits = TARGET_NS * ran // max(elapsed_ns, 1)
    return max(1, min(fits, max(size, 4 * ran), MAX_BATCH))


def group_size(concurrency: int) -> int:
    """How many free slots one claim of slow tasks fills.

    Tasks that start together tend to end together, and then each slot stays empty until all have
    been settled and replaced. So slow tasks are claimed in small groups, which drift apart.
    """
    return max(concurrency // 16, 4)
