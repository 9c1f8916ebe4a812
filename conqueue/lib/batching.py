"""How a batch handler gets its queue's tasks, which it knows as *items*."""

from typing import NamedTuple

from conqueue.lib import values

MAX_SIZE = 1000
USUAL_SIZE, USUAL_WAIT_SECONDS = 100, 1.0


class Batching(NamedTuple):
    """A call gets up to `size` items, or fewer once the oldest has waited that long."""

    size: int
    wait_ms: int


def read_batching(size: object, wait: object, prefix: str = "") -> Batching:
    """`prefix` starts the names that the user knows them by."""
    return Batching(
        values.whole(f"{prefix}size", size, 1, MAX_SIZE),
        values.milliseconds(values.seconds(f"{prefix}wait", wait)),
    )
