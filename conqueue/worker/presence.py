"""What a worker tells clients about itself."""

import mmap
import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from conqueue.lib.codec import dump
from conqueue.worker.workload import Workload

_FRESH_SECONDS = 2


class Presence:
    def __init__(self, workload: Workload, worker: str) -> None:
        self._facts = {
            "id": worker,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": workload.queues,
            "concurrency": workload.settings.concurrency,
            "started_ms": int(time.time() * 1000),
        }
        self._described: Mapping[str, int] | None = None
        self._stale_at = 0.0
        self._json = ""

    def describe(self, pids: Mapping[str, int]) -> str:
        """`pids` is by lease."""
        if pids is not self._described or time.monotonic() > self._stale_at:
            children = {lease: [pid, _memory_bytes(pid)] for lease, pid in pids.items()}
            self._json = dump({**self._facts, "children": children}).decode()
            self._described, self._stale_at = pids, time.monotonic() + _FRESH_SECONDS
        return self._json


def _memory_bytes(pid: int) -> int | None:
    with suppress(OSError):  # it has exited, or this is not Linux
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    return None
