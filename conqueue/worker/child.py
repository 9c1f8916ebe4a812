"""A child's loop: exchange, run, and wait when there is nothing to claim."""

from collections.abc import Mapping

from conqueue.worker import hooks
from conqueue.worker.intake import Intake
from conqueue.worker.journal import BUSY, DONE, IDLE, ROUNDS, STATE, Journal
from conqueue.worker.plan import Plan
from conqueue.worker.serial import SerialRunner
from conqueue.worker.signals import Bell
from conqueue.worker.wear import Wear


class Child:
    def __init__(self, plan: Plan, lease: str, journal: Journal, *, replaceable: bool) -> None:
        settings = plan.topology.settings
        caps = (settings.max_tasks_per_child, settings.max_memory_per_child_mb)
        self._wear = Wear(*caps) if replaceable else Wear()
        self._plan = plan
        self._words = journal.words
        self._runner = SerialRunner(plan, journal, self._wear, batches=replaceable)
        self._intake = Intake(plan, lease)
        self._stopping = False
        self._abandoned = False
        self.bell = Bell()

    def run(self) -> None:
        """Returns when told to stop or worn out, once every outcome is recorded."""
        with hooks.child_lifetime(self._plan):
            self._serve()
        self._intake.close()
        self._runner.close()

    def _serve(self) -> None:
        self._words[STATE] = BUSY
        while not self._is_done():
            if batch := self._intake.exchange(self._room()):
                self._intake.report(self._runner.run(batch))
                if self._wear.worn_out:
                    self.stop()
            elif not self._is_done():
                self._wait()
        self._words[STATE] = DONE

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
        return {} if self._stopping else self._wear.limit(self._runner.room())

    def _wait(self) -> None:
        if self._intake.exhausted and self._words[STATE] != IDLE:
            self._words[ROUNDS] += 1
            self._words[STATE] = IDLE
        self._intake.wait([self.bell.descriptor])
        if not self._intake.exhausted:
            self._words[STATE] = BUSY
        if self._stopping:
            self.bell.silence()
