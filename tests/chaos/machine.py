"""Notices when the machine, and not the product, is slow."""

import threading
import time

import psutil

from tests.chaos.evidence import Fault, Kind

_NAP_SECONDS = 0.1
_STALL_SECONDS = 0.5
_BUSY_PERCENT = 90


def note_stalls(folder, done):
    """Write down each time that this process wakes far too late, until `done` is set."""
    last = time.monotonic()
    while not done.wait(_NAP_SECONDS):
        if (now := time.monotonic()) - last > _STALL_SECONDS:
            with (folder / "stalls.txt").open("a") as file:
                file.write(f"{last} {now}\n")
        last = now


def read_stalls(folder):
    path = folder / "stalls.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return [Fault(Kind.MACHINE_STALLED, *map(float, line.split())) for line in lines]


class MachineWatch:
    """`busy_seconds` has the end of each second in which next to no CPU was free."""

    def __init__(self, folder):
        self.busy_seconds = []
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=note_stalls, args=(folder, self._done)),
            threading.Thread(target=self._note_busy_seconds),
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _note_busy_seconds(self):
        while not self._done.is_set():
            if psutil.cpu_percent(interval=1) >= _BUSY_PERCENT:
                self.busy_seconds.append(time.monotonic())
