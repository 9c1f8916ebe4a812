"""What a worker has from its start to its stop: its log, its heartbeat and any outbox relay.

It also decides when to stop: on a signal, at the end of a burst, or on a fatal error. The
supervisor's main loop calls it or, with no pool, worker/inline.py's monitor thread. Signal
handlers call only `note_signal`.
"""

import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from conqueue.lib.exceptions import StoreError
from conqueue.worker.logs.collector import Collector
from conqueue.worker.supervisor.heartbeat import Heartbeat
from conqueue.worker.supervisor.monitor import Monitor
from conqueue.worker.supervisor.outbox import OutboxRelay
from conqueue.worker.workload import Workload

# A terminal and a wrapper script may both pass on one Ctrl-C.
_SAME_KEYPRESS_SECONDS = 0.05
_FIRST_TRY_SECONDS = 4
_BURST_OUTAGE_SECONDS = 15  # once it has reached its store: long enough for a restart or a failover


class Lifetime:
    def __init__(self, workload: Workload, *, burst: bool) -> None:
        self.burst = burst
        database = workload.open_outbox()  # first, since its URL may be wrong
        self.collector = Collector()
        self.log = self.collector.log
        self.heartbeat = Heartbeat(workload.store, workload.spec(), self.log, burst=burst)
        self._relay = (
            OutboxRelay(workload.store, database, self.log, burst=burst) if database else None
        )
        self._workload = workload
        self._grace = workload.settings.shutdown_grace
        self._signalled_at = math.inf
        self._idle_rounds: list[int | None] = []
        self._idle_since = 0.0
        self._gave_up: StoreError | None = None
        self._hurried = False

    def start(self, pool: str) -> None:
        """Call it once signals are handled, so that a worker that shows any life stops cleanly."""
        self.heartbeat.start()
        if self._relay:
            self._relay.start()
        queues, store = ", ".join(self._workload.queues), self._workload.store.title
        relays = "; it relays the outbox" if self._relay else ""
        self.log.info("Worker started: queues %s; %s; %s%s", queues, pool, store, relays)

    @contextmanager
    def forking(self, seconds: float) -> Iterator[bool]:
        """Gives True while it is safe to fork, or False if that is not so within the time."""
        with ExitStack() as stack:
            is_at_rest = not self._relay or stack.enter_context(self._relay.forking(seconds))
            yield is_at_rest and stack.enter_context(self.heartbeat.upkeep.forking(seconds))

    def announce_stop(self) -> None:
        self.heartbeat.description.note_stopping()
        if self._relay:
            self._relay.stop()
        if self._signalled_at < math.inf:
            message = "Stopping: running tasks have %g s to finish. Ctrl-C hands them back now."
            self.log.info(message, self._grace)
            if self.heartbeat.troubles.lasting(0):
                self.log.info("Finished tasks wait that long for the store to take their outcomes")

    def note_signal(self, number: int) -> None:
        """Safe in a signal handler."""
        now = time.monotonic()
        if number == signal.SIGINT and now > self._signalled_at + _SAME_KEYPRESS_SECONDS:
            self._hurried = True
        self._signalled_at = min(self._signalled_at, now)

    def is_over(self, monitors: Sequence[Monitor], pool_size: int) -> bool:
        if fatal := self.heartbeat.fatal_error or (self._relay and self._relay.fatal_error):
            raise fatal
        if self._signalled_at < math.inf or not self.burst:
            return self._signalled_at < math.inf
        has_reached_store = self.heartbeat.upkeep.has_reached_store
        patience = _BURST_OUTAGE_SECONDS if has_reached_store else _FIRST_TRY_SECONDS
        error = self.heartbeat.troubles.lasting(patience)
        if error := error or (self._relay.lasting(_FIRST_TRY_SECONDS) if self._relay else None):
            self._gave_up, self._signalled_at = error, time.monotonic()
            return True
        return len(monitors) == pool_size and self._burst_is_over(monitors)

    def raise_if_given_up(self) -> None:
        if self._gave_up:
            raise StoreError(f"The burst gave up. {self._gave_up}")

    def grace_is_over(self) -> bool:
        over = self._hurried or time.monotonic() > self._signalled_at + self._grace
        if over and self.heartbeat.troubles.lasting(0):
            self.log.warning(
                "Stopping without the store: tasks that are running, or whose outcomes it lacks, "
                "will run again when this worker's lease has run out"
            )
        elif over:
            self.log.warning("Handing back the tasks that are still running")
        return over

    def close(self) -> None:
        if self._relay:
            self._relay.close()
        self.heartbeat.close()
        self.log.info("Worker stopped")
        self.collector.close()

    def _burst_is_over(self, monitors: Sequence[Monitor]) -> bool:
        """Every child was idle before, during and after a round of upkeep that found nothing."""
        rounds = [monitor.idle_round for monitor in monitors]
        if None in rounds or rounds != self._idle_rounds:
            self._idle_rounds, self._idle_since = rounds, time.monotonic()
            return False
        since = self._idle_since
        if relay := self._relay:  # its tasks are in the store before a round finds no row
            if relay.emptied_at < since:
                return False
            since = max(since, relay.moved_at)
        quiet = self.heartbeat.upkeep.found_nothing_since(since)
        return quiet and rounds == [monitor.idle_round for monitor in monitors]
