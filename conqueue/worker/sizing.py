"""How many tasks a child claims at once."""

TARGET_NS = 10_000_000
CLOSE_AFTER_NS = 16_000_000  # no task of a batch starts later than this
MAX_BATCH = 1000


def next_size(size: int, ran: int, elapsed_ns: int) -> int:
    """About TARGET_NS of work, by the last batch. It grows by steps and shrinks at once."""
    fits = TARGET_NS * ran // max(elapsed_ns, 1)
    return max(1, min(fits, max(size, 4 * ran), MAX_BATCH))


def group_size(concurrency: int, task_seconds: float) -> int:
    """How many free slots one claim fills.

    Tasks that start together tend to end together, and then each slot stays empty until all have
    been settled and replaced. So slow tasks are claimed in small groups, which drift apart.
    """
    return max(concurrency // 16, 4) if task_seconds > 0.02 else MAX_BATCH
