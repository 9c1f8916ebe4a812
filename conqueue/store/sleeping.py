"""How a session or an upkeep waits."""

import select
import time
from collections.abc import Sequence
from typing import Any


def sleep_until_readable(seconds: float, watched: Sequence[Any]) -> None:
    """`watched` has descriptors or sockets."""
    # Windows has no poll, and its select refuses to wait for nothing. Elsewhere, select refuses
    # descriptors from 1,024 up.
    if hasattr(select, "poll"):
        poller = select.poll()
        for descriptor in watched:
            poller.register(descriptor, select.POLLIN)
        poller.poll(max(seconds, 0) * 1000)
    elif watched:
        select.select(watched, [], [], max(seconds, 0))
    else:
        time.sleep(max(seconds, 0))
