"""A child's loop: exchange, run, and wait when there is nothing to claim."""

import resource
import sys
from collections.abc import Mapping

from conqueue.worker.attempt import log
from conqueue.worker.intake import Intake
from conqueue.worker.journal import BUSY, DONE, IDLE, ROUNDS, STATE, Journal
from conqueue.worker.plan import Plan
from conqueue.worker.serial import SerialRunner
from conqueue.worker.signals import Bell

_RSS_UNITS_PER_MB = 1024 * 1024 if sys.platform == "darwin" else 1024


class Child:
    def __init__(self, plan: Plan, lease: str, journal: Journal, *, replaceable: bool) -> None:
        settings = plan.topology.settings
        self._max_tasks = settings.max_tasks_per_child if replaceable else None
        self._max_memory_mb = settings.max_memory_per_child_mb if replaceable else None
        self._words = journal.words
        self._runner = SerialRunner(plan, journal, batches=replaceable)
        self._intake = Intake(plan, lease)
        self._stopping = False
        self._abandoned = False
        self.bell = Bell()

    def run(self) -> None:
        """Returns when told to stop or worn out, once every outcome is recorded."""
        self._words[STATE] = BUSY
        while not self._is_done():
            if batch := self._intake.exchange(self._room()):
                self._intake.report(self._runner.run(batch))
                self._stopping |= self._worn_out()
            elif not self._is_done():
                self._wait()
        self._words[STATE] = DONE
        self._intake.close()
        self._runner.close()

    def stop(self) -> None:
        """Let running tasks finish and start no other. Safe in a signal handler."""
        self._stopping = True
        self._runner.stop()
        self.bell.ring()

    def abandon(self) -> None:
        """After `stop`: wait no longer for running tasks, or for Redis."""
        self._abandoned = True
        self._runner.abandon()
        self.bell.ring()

    def interrupt(self) -> None:
        self._runner.interrupt()

    def _is_done(self) -> bool:
        return self._abandoned or (self._stopping and self._intake.delivered)

    def _room(self) -> Mapping[str, int]:
        if self._stopping:
            return {}
        if self._max_tasks is None:
            return self._runner.room()
        left = self._max_tasks - self._runner.tasks_run
        return {queue: min(size, left) for queue, size in self._runner.room().items()}

    def _wait(self) -> None:
        if self._intake.exhausted:
            self._words[ROUNDS] += 1
            self._words[STATE] = IDLE
        self._intake.wait([self.bell.descriptor])
        self._words[STATE] = BUSY
        if self._stopping:
            self.bell.silence()

    def _worn_out(self) -> bool:
        if self._max_memory_mb is not None:
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_PER_MB
            if peak_mb > self._max_memory_mb:
                log.info("Replacing a child that reached %d MB (MAX_MEMORY_PER_CHILD_MB)", peak_mb)
                return True
        return self._max_tasks is not None and self._runner.tasks_run >= self._max_tasks
