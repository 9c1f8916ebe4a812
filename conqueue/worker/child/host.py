"""What an attempt knows of the process that runs it."""

from collections.abc import Callable

from conqueue.lib.policy import Policy
from conqueue.worker.child.offshoots import Offshoots


class Host:
    def __init__(self) -> None:
        self.stopping = False  # the worker has been told to stop
        self.offshoots = Offshoots()
        # Told when a task that had used some of its retries has saved a step.
        self.note_fresh_budgets: Callable[[Policy], None] = lambda policy: None

    def note_error(self, task_id: str, error: BaseException) -> None:
        """A handler or a task_failed hook has raised it. `drain` wants to know."""
