"""What an attempt knows of the process that runs it."""

from conqueue.worker.programs import Programs


class Host:
    def __init__(self) -> None:
        self.stopping = False  # the worker has been told to stop
        self.programs = Programs()

    def note_error(self, task_id: str, error: BaseException) -> None:
        """A handler or a task_failed hook has raised it. `drain` wants to know."""
