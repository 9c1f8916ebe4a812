"""The task bodies every system runs, and the reader that counts them.

Each worker process appends one double per task to its own mmap'd file, so
counting costs no system call and no Redis round trip.
"""

import itertools
import mmap
import os
import threading
import time
from bisect import bisect_left
from operator import not_
from pathlib import Path

PAYLOAD_BYTES = 50
PAYLOAD = "x" * PAYLOAD_BYTES
IO_SLEEP = 0.05
STEPS = 10  # in each task of the `steps` workload
WARM_UP = -1.0  # what a latency task records when it carries no timestamp
SLOTS = 2_000_000  # the files are sparse

_log = None
_opening = threading.Lock()


def _forget():
    global _log
    _log = None


os.register_at_fork(after_in_child=_forget)


def _open():
    global _log
    with _opening:
        if _log is None:
            path = Path(os.environ["BENCHMARK_DIR"], f"{os.getpid()}.new")
            with open(path, "w+b") as file:
                file.truncate(SLOTS * 8)
                slots = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
            path.rename(path.with_suffix(".marks"))
            _log = slots, itertools.count()
    return _log


def _record(value):
    slots, index = _log or _open()
    slots[next(index)] = value


def stamped_payload():
    return str(time.monotonic_ns()).zfill(PAYLOAD_BYTES)


def noop(payload):
    slots, index = _log or _open()  # as _record does, in line: this is all that the task costs
    slots[next(index)] = time.monotonic()


def step(number: int) -> int:
    _record(time.monotonic())
    return number


def stamp(payload):
    now = time.monotonic_ns()
    _record(WARM_UP if payload == PAYLOAD else (now - int(payload)) / 1e9)


def nap(payload):
    time.sleep(IO_SLEEP)
    _record(time.monotonic())


def sync_task(workload):
    return {"latency": stamp, "io": nap}.get(workload, noop)


def async_task(workload):
    import asyncio

    body = sync_task(workload)

    async def call(payload):
        body(payload)

    async def async_nap(payload):
        await asyncio.sleep(IO_SLEEP)
        _record(time.monotonic())

    return async_nap if workload == "io" else call


class Marks:
    """Reads what the workers have recorded in a directory."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.slots = {}
        self.used = {}

    def count(self):
        for path in self.directory.glob("*.marks"):
            if path not in self.slots:
                with open(path, "rb") as file:
                    view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self.slots[path] = memoryview(view).cast("d")
                self.used[path] = 0
            # By halves: a look at every slot would take CPU from the drain that it watches.
            self.used[path] = bisect_left(self.slots[path], True, self.used[path], key=not_)
        return sum(self.used.values())

    def wait(self, target, timeout=40, interval=0.02):
        deadline = time.monotonic() + timeout
        while (done := self.count()) < target:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{done} of {target} tasks ran in {timeout} s")
            time.sleep(interval)

    def values(self):
        self.count()
        return [v for path, used in self.used.items() for v in self.slots[path][:used]]
