"""What a child's loop needs from whatever runs its tasks."""

from typing import Protocol

from conqueue.lib.loops import Loop
from conqueue.lib.outcomes import Report
from conqueue.store.contract import Claimant, Claimed, Room


class Runner(Claimant, Protocol):
    @property
    def loop(self) -> Loop:
        """Where its async handlers run, and so the async hooks."""

    @property
    def idle(self) -> bool:
        """Whether every task that it was given has been collected."""

    @property
    def has_hung_threads(self) -> bool:
        """Whether it has a task or a hook that only the end of the process can stop."""

    @property
    def is_stuck(self) -> bool:
        """Whether such a task is all that it has left, or keeps new ones from running."""

    def room(self, round_trip_seconds: float) -> Room | None:
        """How many tasks it would take."""

    def start(self, batch: Claimed) -> None: ...

    def collect(self) -> list[Report]:
        """The outcomes since the last call."""

    def seconds_to_next_look(self) -> float:
        """`collect` must be called within this time, even if the bell has not rung."""

    def leave(self) -> bool:
        """Whether the process may end. If so, the journal has the outcomes of hung tasks."""

    def stop(self) -> None:
        """Start nothing more. Safe in a signal handler."""

    def interrupt(self) -> None:
        """Called in a signal handler, while a task must stop. It may raise in the task."""

    def close(self) -> None: ...
