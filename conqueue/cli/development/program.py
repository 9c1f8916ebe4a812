"""A Python process that is started again after each change."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from conqueue.cli.development.watchdog import STOPS, Watchdog, kill_group

_PYTHON_VARIABLES = {
    # Cached bytecode misses an edit of the same size within the same second.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
}


class Program:
    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str], *, fds: Sequence[int] = ()
    ) -> None:
        self._command = [sys.executable, *arguments]
        self.environment = environment  # a change applies from the next start
        self._fds = fds
        self._process: subprocess.Popen[bytes] | None = None

    def restart(self, watchdog: Watchdog) -> None:
        self.stop()
        self._process = watchdog.start(
            self._command, env={**self.environment, **_PYTHON_VARIABLES}, pass_fds=self._fds
        )

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def has_just_ended(self) -> bool:
        if self._process is None or self._process.poll() is None:
            return False
        self.stop()
        return True

    def send(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def wait_for_stop(self) -> int:
        """Let it stop in its own time. Returns its exit status, or 0 if a signal ended it."""
        if self._process is None:
            return 0
        self._process.terminate()  # in case it was started after the signal came
        return max(0, self._process.wait())

    def stop(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        for number, seconds in STOPS:
            process.send_signal(number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        kill_group(process.pid)  # whatever its handlers started goes too
        process.wait()
