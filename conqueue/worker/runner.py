"""What a child's loop needs from whatever runs its tasks."""

from collections.abc import Mapping
from typing import Protocol

from conqueue.lib.outcomes import Report
from conqueue.store.claiming import Batch


class Runner(Protocol):
    serial: bool

    @property
    def idle(self) -> bool:
        """Whether every task that it was given has been collected."""

    @property
    def gave_up(self) -> bool:
        """Whether the process must end now, to stop a task. The journal has its outcomes."""

    @property
    def is_stuck(self) -> bool:
        """Whether it has a task that only the end of the process can stop."""

    def room(self) -> Mapping[str, int]:
        """How many tasks it would take of each queue; empty if none."""

    def start(self, batch: Batch) -> None: ...

    def collect(self) -> list[Report]:
        """The outcomes since the last call."""

    def note_delivered(self) -> None:
        """Redis has everything that was collected."""

    def holding(self, shard: int) -> Mapping[str, str]:
        """The joined entries that are not yet collected, by claim."""

    def seconds_to_next_look(self) -> float:
        """`collect` must be called within this time, even if the bell has not rung."""

    def stop(self) -> None:
        """Start nothing more. Safe in a signal handler."""

    def abandon(self) -> None:
        """Let go of running tasks at the next interrupt."""

    def interrupt(self) -> None:
        """Called in a signal handler, while a task is overdue or cancelled. It may raise in it."""

    def close(self) -> None: ...
