"""Handlers that block, and task_failed hooks, each on a thread.

The concurrent runner calls it on the main thread. It starts threads as needed, and keeps them.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from conqueue.worker.child.pools.base import Finish, Run


class Threads:
    def __init__(self, finish: Finish, ring: Callable[[], None]) -> None:
        self._finish = finish
        self._ring = ring
        self._waiting: SimpleQueue[Run | None] = SimpleQueue()
        self._threads = 0
        self._busy: set[Run] = set()

    def start(self, runs: list[Run]) -> None:
        self._busy.update(runs)
        for run in runs:
            self._waiting.put(run)
        while self._threads < len(self._busy):
            self._threads += 1
            name = f"conqueue-{self._threads}"
            threading.Thread(target=self._work, name=name, daemon=True).start()

    def stop(self, run: Run) -> bool:
        return False

    def blocker(self) -> Run | None:
        return None

    def close(self) -> None:
        for _ in range(self._threads):
            self._waiting.put(None)

    def _work(self) -> None:
        while run := self._waiting.get():
            run.context.run(self._attempt, run)
            del run  # its payload may be large, and the next may be long in coming
            self._ring()

    def _attempt(self, run: Run) -> None:
        value, error = run.run_blocking()
        self._busy.discard(run)
        self._finish(run, value, error)
