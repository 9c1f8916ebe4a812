"""What an attempt knows of the process that runs it."""

from conqueue.worker.child.offshoots import Offshoots


class Host:
    def __init__(self) -> None:
        self.stopping = False  # the worker has been told to stop
        self.offshoots = Offshoots()

    def note_error(self, task_id: str, error: BaseException) -> None:
        """A handler or a task_failed hook has raised it. `drain` wants to know."""
