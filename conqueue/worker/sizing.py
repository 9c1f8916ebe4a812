"""How many tasks a child claims at once."""

TARGET_NS = 8_000_000
MAX_BATCH = 1000


def next_size(size: int, ran: int, elapsed_ns: int) -> int:
    """About TARGET_NS of work, by the last batch. It grows by steps and shrinks at once."""
    fits = TARGET_NS * ran // max(elapsed_ns, 1)
    return max(1, min(fits, max(size, 4 * ran), MAX_BATCH))
