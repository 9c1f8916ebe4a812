"""Runs the store's upkeep on threads of its own, so that the supervisor never waits for the store.

The supervisor's main loop makes one, and tells `upkeep` of its children. One thread then beats.
Another renews the leases when a beat is late, so that a lease never waits for a timer, a schedule
or a large outcome.
"""

import logging
import mmap
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from conqueue.lib.codec import dump
from conqueue.store.contract import Store, SupervisorSpec, WorkerSpec
from conqueue.worker.signals import Bell
from conqueue.worker.supervisor.troubles import Troubles

_LATE_SECONDS = 1.0
_CLOSE_SECONDS = 4
_DESCRIPTION_SECONDS = 2


class Heartbeat:
    def __init__(self, store: Store, spec: WorkerSpec, log: logging.Logger, *, burst: bool) -> None:
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        self._worker = f"{host}:{os.getpid()}:{os.urandom(4).hex()}"
        self._children = 0
        self._late_seconds = min(_LATE_SECONDS, spec.lease_seconds * 0.3)
        self._closing, self._closed = threading.Event(), threading.Event()
        self._bell = Bell()
        self.fatal_error: Exception | None = None
        self.troubles = Troubles(log, store.title)
        self.description = _Description(self._worker, spec, store.settings.concurrency)
        supervisor = SupervisorSpec(
            worker=self._worker,
            log=log,
            complain=self.troubles.note,
            ring=self._bell.ring,
            describe=self.description,
            burst=burst,
        )
        self.upkeep = store.upkeep(spec, supervisor)
        self._thread = self._new_thread("conqueue-heartbeat", self._beat)

    def start(self) -> None:
        self._thread.start()
        self._new_thread("conqueue-leases", self._renew).start()

    def new_lease(self) -> str:
        self._children += 1
        self.upkeep.grant(lease := f"{self._worker}.{self._children}")
        return lease

    def close(self) -> None:
        self._closing.set()
        self._bell.ring()
        self._thread.join(_CLOSE_SECONDS)
        self._closed.set()
        if not self._thread.is_alive():
            self._bell.close()

    def _new_thread(self, name: str, loop: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                loop()
            except Exception as error:
                self.fatal_error = error

        return threading.Thread(target=run, name=name, daemon=True)

    def _beat(self) -> None:
        while not self._closing.is_set():
            self.upkeep.beat()
            self.upkeep.wait(self._bell.descriptor)
            self._bell.silence()
        self.upkeep.sign_off()

    def _renew(self) -> None:
        while not self._closed.wait(self._late_seconds / 4):
            self.upkeep.renew(self._late_seconds)


class _Description:
    """What a worker tells clients about itself."""

    def __init__(self, worker: str, spec: WorkerSpec, concurrency: int) -> None:
        self._facts = {
            "id": worker,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": spec.queues,
            "concurrency": concurrency,
            "started_ms": int(time.time() * 1000),
        }
        self._described: Mapping[str, int] | None = None
        self._stale_at = 0.0
        self._json = ""

    def note_stopping(self) -> None:
        self._facts, self._stale_at = {**self._facts, "is_stopping": True}, 0.0

    def __call__(self, pids: Mapping[str, int]) -> str:
        if pids is not self._described or time.monotonic() > self._stale_at:
            children = {lease: [pid, _memory_bytes(pid)] for lease, pid in pids.items()}
            self._json = dump({**self._facts, "children": children}).decode()
            self._described, self._stale_at = pids, time.monotonic() + _DESCRIPTION_SECONDS
        return self._json


def _memory_bytes(pid: int) -> int | None:
    with suppress(OSError):  # it has exited, or this is not Linux
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    return None
