"""The worker's main process. It runs no handler: it keeps the pool full, and watches it."""

import gc
import select
import signal
import time

from conqueue.lib.exceptions import WorkerError
from conqueue.worker import signals
from conqueue.worker.keeper import Keeper
from conqueue.worker.lifetime import Lifetime
from conqueue.worker.logs import Collector
from conqueue.worker.monitor import CHECK_SECONDS
from conqueue.worker.plan import Plan
from conqueue.worker.process import ChildProcess, Starter

_MAX_FAILED_STARTS = 3


class Supervisor:
    def __init__(self, plan: Plan, start: Starter, size: int, *, burst: bool) -> None:
        self._plan = plan
        self._start = start
        self._size = size
        self._burst = burst
        self._children: list[ChildProcess] = []
        self._failed_starts = 0
        self._start_at = 0.0
        self._bell = signals.Bell()
        self._collector = Collector()
        self._log = self._collector.log
        self._keeper = Keeper(plan, self._log)
        self._lifetime = Lifetime(plan, self._keeper, self._log, burst=burst)

    def run(self) -> None:
        handlers = dict.fromkeys(signals.STOP, self._note) | {signal.SIGCHLD: self._note}
        concurrency = self._plan.settings.concurrency
        with signals.handling(handlers):
            try:
                self._lifetime.announce(
                    f"{self._size} {'child' if self._size == 1 else 'children'}"
                    + (f", {concurrency} tasks at once in each" if concurrency > 1 else "")
                )
                gc.freeze()  # a collection in a child would copy every page that it shares with us
                self._serve()
                self._drain()
            finally:
                gc.unfreeze()
                self._close()

    def _serve(self) -> None:
        while not self._lifetime.is_over([child.monitor for child in self._children], self._size):
            self._fill_pool()
            self._watch_children()

    def _drain(self) -> None:
        for child in self._children:
            if child.monitor.started:
                child.send(signal.SIGTERM)
            else:
                child.kill()
        self._lifetime.announce_stop()
        while self._children and not self._lifetime.grace_is_over():
            self._watch_children()

    def _close(self) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait_for_exit(seconds=2)
            child.bury()
        self._keeper.close()
        self._log.info("Worker stopped")
        self._collector.close()
        self._bell.close()

    def _note(self, number: int) -> None:
        if number in signals.STOP:
            self._lifetime.note_signal(number)
        self._bell.ring()

    def _fill_pool(self) -> None:
        while self._has_vacancy() and time.monotonic() >= self._start_at:
            if not self._keeper.calling.acquire(timeout=CHECK_SECONDS):
                return
            try:
                child = ChildProcess(
                    self._start, self._keeper, self._collector, self._children, burst=self._burst
                )
                self._children.append(child)
            except OSError as error:
                self._count_failed_start(f"The system refused a new process: {error}")
            finally:
                self._keeper.calling.release()

    def _has_vacancy(self) -> bool:
        """A retiring child may take long over its last tasks, so its successor starts at once."""
        active = sum(not child.monitor.retiring for child in self._children)
        return active < self._size and len(self._children) < 2 * self._size

    def _watch_children(self) -> None:
        poller = select.poll()
        poller.register(self._bell.descriptor, select.POLLIN)
        if poller.poll(CHECK_SECONDS * 1000):
            self._bell.silence()
        for child in list(self._children):
            if child.has_exited():
                self._bury(child)
            elif child.monitor.ignores_interrupt():
                child.kill()
            else:
                child.monitor.check()

    def _bury(self, child: ChildProcess) -> None:
        self._children.remove(child)
        started = child.monitor.started
        if cause := child.bury():
            self._count_failed_start(cause)
        elif started:
            self._failed_starts = 0

    def _count_failed_start(self, cause: str) -> None:
        self._failed_starts += 1
        self._start_at = time.monotonic() + 0.2
        if self._failed_starts >= _MAX_FAILED_STARTS * self._size:
            raise WorkerError(f"The worker's children fail to start. {cause}")
        self._log.warning("A child failed to start: %s", cause.splitlines()[-1])
