"""The worker's main process. It runs no handler: it keeps the pool full, and watches it.

launch.py runs it, on the thread that called listen_tasks(). It never waits for the store or for a
log's stream: the heartbeat and the collector have threads for those.

Beside the pool's own children there are two kinds, each bounded in number. A *retiring* child takes
no more tasks, and finishes those that it has. An *examiner* runs only suspects, so that their
crashes hit no other task; it ends when there are none. Serial children need no examiners.
"""

import gc
import math
import os
import select
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from conqueue.lib.exceptions import WorkerError
from conqueue.worker import libraries, signals
from conqueue.worker.journal import KILL_AFTER_NS, new_shared_file
from conqueue.worker.logs import defaults
from conqueue.worker.supervisor.lifetime import Lifetime
from conqueue.worker.supervisor.monitor import CHECK_SECONDS
from conqueue.worker.supervisor.process import ChildProcess, Starter
from conqueue.worker.workload import Workload

_MAX_FAILED_STARTS = 3
_CLEAN_UP_MARGIN_NS = 200_000_000  # for the signal to arrive, and the outcome to be written
_MAX_EXAMINED_QUEUES = 16
_LEAST_EXAMINERS = 4  # or as many as the pool has children


class Supervisor:
    def __init__(self, workload: Workload, start: Starter, size: int, *, burst: bool) -> None:
        self._workload = workload
        self._start = start
        self._size = size
        self._children: list[ChildProcess] = []
        self._failed_starts = 0
        self._start_at = 0.0
        self._bell = signals.Bell()
        self._crowd_file = new_shared_file()
        self._queues = frozenset(workload.queues)
        defaults.flush_streams()  # or each child would inherit what the script has printed
        self._lifetime = Lifetime(workload, burst=burst)
        self._log, self._heartbeat = self._lifetime.log, self._lifetime.heartbeat

    def run(self) -> None:
        handlers = dict.fromkeys([*signals.stopping(), signal.SIGCHLD], self._note)
        concurrency = self._workload.settings.concurrency
        with signals.handling(handlers):
            try:
                self._lifetime.start(
                    f"{self._size} {'child' if self._size == 1 else 'children'}"
                    + (f", {concurrency} tasks at once in each" if concurrency > 1 else "")
                )
                self._mention_threads()
                gc.freeze()  # a collection in a child would copy every page that it shares with us
                self._serve()
                self._drain()
                self._lifetime.raise_if_given_up()
            finally:
                gc.unfreeze()
                self._close()

    def _serve(self) -> None:
        while not self._lifetime.is_over([child.monitor for child in self._children], self._size):
            self._fill_pool()
            self._start_examiners()
            self._watch_children()

    def _drain(self) -> None:
        for child in self._children:
            if child.monitor.started:
                child.send(signal.SIGTERM)
            else:
                child.kill()
        self._lifetime.announce_stop()
        # Leaving with outcomes that the store lacks would make their tasks run again.
        while self._children or self._heartbeat.upkeep.has_unsent_outcomes:
            if self._lifetime.grace_is_over() or self._heartbeat.fatal_error:
                return self._interrupt_tasks()
            self._watch_children()
        return None

    def _interrupt_tasks(self) -> None:
        for child in self._children:
            child.monitor.end_grace()
        kill_at = time.monotonic_ns() + KILL_AFTER_NS + _CLEAN_UP_MARGIN_NS
        while self._children and time.monotonic_ns() < kill_at:
            self._watch_children()

    def _close(self) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait_for_exit(seconds=2)
            child.bury()
        self._lifetime.close()
        self._bell.close()
        os.close(self._crowd_file)

    def _mention_threads(self) -> None:
        is_forking = self._workload.settings.start_method == "fork"
        if is_forking and (names := libraries.threads_lost_in_a_fork()):
            self._log.warning(
                "Children are forked, and so lack these threads: %s. A task that needs one will "
                'hang. Start them in a child_start hook, or set START_METHOD = "fresh".',
                ", ".join(names),
            )

    def _note(self, number: int) -> None:
        if number != signal.SIGCHLD:
            self._lifetime.note_signal(number)
        self._bell.ring()

    def _fill_pool(self) -> None:
        """A retiring child may take long over its last tasks, so its successor starts at once."""
        pool = [child for child in self._children if not child.is_examiner]
        retiring = sum(child.monitor.retiring for child in pool)
        for child in pool:
            child.monitor.let_retire(retiring < self._size)
        self._start_children(min(self._size + retiring, 2 * self._size) - len(pool))

    def _start_examiners(self) -> None:
        waiting = self._heartbeat.upkeep.suspects() if self._workload.has_examiners else {}
        queues = [queue for queue in waiting if queue in self._queues][:_MAX_EXAMINED_QUEUES]
        examiners = [child for child in self._children if child.is_examiner]
        if queues and all(child.monitor.running for child in examiners):
            wanted = math.ceil(sum(waiting[queue] for queue in queues) - 0.001)
            room = max(self._size, _LEAST_EXAMINERS) - len(examiners)
            self._start_children(min(max(1, wanted), room), suspects_of=queues)

    def _start_children(self, count: int, suspects_of: Sequence[str] = ()) -> None:
        for _ in range(count):
            with self._lifetime.forking(CHECK_SECONDS) as may_fork:
                if not may_fork or time.monotonic() < self._start_at:
                    return
                try:
                    child = ChildProcess(
                        self._start, self._lifetime, self._children, self._crowd_file, suspects_of
                    )
                    self._children.append(child)
                except OSError as error:
                    self._count_failed_start(f"The system refused a new process: {error}")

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
                child.check_lifeline()
        if os.getpid() == 1:
            self._reap_orphans()

    def _reap_orphans(self) -> None:
        """A container's first process inherits whatever its handlers' programs leave behind."""
        ours = {child.pid for child in self._children}
        with suppress(ChildProcessError):  # there is no process left to wait for
            flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (exited := os.waitid(os.P_ALL, 0, flags)) and exited.si_pid not in ours:
                os.waitpid(exited.si_pid, 0)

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
