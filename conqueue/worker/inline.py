"""A worker that runs handlers in the calling process, with a thread in the supervisor's place.

launch.py starts it when there is no pool. The calling thread runs a child's loop. The monitor
thread watches its journal, and interrupts a task with a signal, which reaches only the main thread.
"""

import io
import os
import signal
import sys
import threading
from contextlib import suppress

from conqueue.lib.exceptions import WorkerError
from conqueue.worker import signals
from conqueue.worker.child.loop import Child
from conqueue.worker.journal import Journal
from conqueue.worker.supervisor.lifetime import Lifetime
from conqueue.worker.supervisor.monitor import CHECK_SECONDS, Monitor
from conqueue.worker.workload import Workload


class InlineWorker:
    def __init__(self, workload: Workload, *, burst: bool) -> None:
        journal = Journal()
        self._lifetime = Lifetime(workload, burst=burst)
        heartbeat = self._lifetime.heartbeat
        self._monitor = Monitor(journal, heartbeat, self._lifetime.log, self._interrupt)
        heartbeat.upkeep.grant(self._monitor.lease, os.getpid())
        self._child = Child(workload, self._monitor.lease, journal, None, burst=burst)
        self._on_main_thread = threading.current_thread() is threading.main_thread()
        self._bell_inode = os.fstat(self._child.bell.descriptor).st_ino
        self._done = threading.Event()
        self._error: Exception | None = None

    def run(self) -> None:
        handlers = dict.fromkeys(signals.stopping(), self._on_stop)
        watcher = threading.Thread(target=self._watch, name="conqueue-monitor", daemon=True)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        with signals.handling(handlers | {signals.INTERRUPT: lambda _: self._child.interrupt()}):
            self._lifetime.start("handlers run in this process")
            watcher.start()
            try:
                self._child.run()
            except Exception as error:
                self._error = error
            finally:
                self._done.set()
                watcher.join()
                self._error = self._lost_descriptors() or self._error  # which explains the rest
                self._monitor.bury(0, killed_by_us=True)
                self._lifetime.close()
                self._child.bell.close()
        if self._error:
            raise self._error
        self._lifetime.raise_if_given_up()

    def _watch(self) -> None:
        try:
            while not self._done.wait(CHECK_SECONDS):
                self._monitor.check()
                if error := self._lost_descriptors():
                    raise error
                if self._lifetime.is_over([self._monitor], 1):
                    break
        except Exception as error:
            self._error = error
        self._child.stop()
        self._lifetime.announce_stop()
        is_over = False
        while not self._done.wait(CHECK_SECONDS):
            if not is_over and (is_over := bool(self._error) or self._lifetime.grace_is_over()):
                self._monitor.end_grace()
                self._child.bell.ring()  # off the main thread, no signal reaches it
            self._monitor.check()

    def _lost_descriptors(self) -> WorkerError | None:
        with suppress(OSError):
            if os.fstat(self._child.bell.descriptor).st_ino == self._bell_inode:
                return None
        return WorkerError(
            "A handler closed descriptors that are not its own, and this worker has no child to "
            "replace. Set USE_MULTI_PROCESSING = True."
        )

    def _interrupt(self) -> None:
        if self._on_main_thread:
            signal.pthread_kill(threading.main_thread().ident or 0, signals.INTERRUPT)

    def _on_stop(self, number: int) -> None:
        self._child.stop()
        self._lifetime.note_signal(number)
