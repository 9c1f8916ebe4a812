"""A child's loop: exchange, run, and wait when there is nothing to claim."""

from conqueue.worker import hooks
from conqueue.worker.intake import Intake
from conqueue.worker.journal import BUSY, DONE, IDLE, RETIRING, ROUNDS, STATE, Journal
from conqueue.worker.plan import Plan
from conqueue.worker.runner import Runner
from conqueue.worker.serial import SerialRunner
from conqueue.worker.signals import Bell
from conqueue.worker.wear import Wear


class Child:
    def __init__(
        self, plan: Plan, lease: str, journal: Journal, *, replaceable: bool, burst: bool
    ) -> None:
        settings = plan.settings
        caps = (settings.max_tasks_per_child, settings.max_memory_per_child_mb)
        self.bell = Bell()
        self._wear = Wear(*caps) if replaceable else Wear()
        self._plan = plan
        self._words = journal.words
        self._runner: Runner
        if settings.concurrency > 1:
            from conqueue.worker.concurrent import ConcurrentRunner

            self._runner = ConcurrentRunner(
                plan, journal, self._wear, self.bell, replaceable=replaceable
            )
        else:
            self._runner = SerialRunner(plan, journal, self._wear, batches=replaceable)
        # A burst must know that its children hold nothing, and Redis claims for a parked one.
        self._intake = Intake(plan, lease, self._runner, may_park=replaceable and not burst)
        self._replaceable = replaceable
        self._retiring = False
        self._stopping = False
        self._abandoned = False

    def run(self) -> None:
        """Returns when told to stop or worn out, once every outcome is recorded."""
        with hooks.child_lifetime(self._plan):
            self._words[STATE] = BUSY
            while self._step():
                pass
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

    def _step(self) -> bool:
        """Returns whether there is another step to take."""
        for report in self._runner.collect():
            self._intake.report(report)
        if self._abandoned or self._runner.gave_up:
            return False
        self._retiring |= self._should_retire()
        ending = self._stopping or self._retiring
        if batch := self._intake.exchange({} if ending else self._wear.limit(self._runner.room())):
            self._runner.start(batch)
        elif ending and self._runner.idle and self._intake.delivered:
            return False
        elif not ending and self._intake.can_park:
            if batch := self._intake.park(
                self._wear.limit(self._runner.room()), [self.bell.descriptor]
            ):
                self._runner.start(batch)
        else:
            self._wait(ending)
        return True

    def _should_retire(self) -> bool:
        spent = self._wear.worn_out or self._runner.is_stuck
        # A suspect needs an idle child. If this one is not about to be, its successor will.
        return self._replaceable and (spent or self._intake.seconds_in_a_suspects_way() > 1)

    def _wait(self, ending: bool) -> None:
        if self._retiring:
            self._words[STATE] = RETIRING
        elif self._intake.exhausted and self._runner.idle and self._words[STATE] != IDLE:
            self._words[ROUNDS] += 1
            self._words[STATE] = IDLE
        self._intake.wait([self.bell.descriptor], self._runner.seconds_to_next_look())
        if not self._intake.exhausted and not self._retiring:
            self._words[STATE] = BUSY
        if ending and self._runner.serial:
            self.bell.silence()
