"""Stops the programs that this process has started, even if it is killed.

The watchdog is a process of its own, which reads their ids from a pipe. Only this process can write
to the pipe, so it closes when this process ends, however that happens. Unlike Linux's signal for a
parent's death, that also works on macOS.

The watchdog runs this file by its path, and so need not import conqueue.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

# A worker hands its tasks back at the second signal, so a long task does not hold up a reload.
STOPS = ((signal.SIGTERM, 2), (signal.SIGINT, 5))


class Watchdog:
    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """In a session of its own, so that Ctrl-C reaches only us, and we stop things in order."""
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=self._report,
            **options,
        )

    def _report(self) -> None:
        # The new process does this itself, so that no kill can fall between its start and this.
        os.write(self._pipe, b"%d\n" % os.getpid())


@contextmanager
def watching(*, locks: Sequence[int] = ()) -> Iterator[Watchdog]:
    """The watchdog keeps the descriptors in `locks` open until every program has stopped."""
    reading, writing = os.pipe()
    command = [sys.executable, "-P", __file__]
    with subprocess.Popen(command, stdin=reading, pass_fds=locks, start_new_session=True):
        # Our reading end stays open, so that programs still start if the watchdog is killed.
        try:
            yield Watchdog(writing)
        finally:
            os.close(writing)
            os.close(reading)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _watch() -> None:
    programs = []
    for line in sys.stdin:
        with suppress(psutil.NoSuchProcess):
            programs.append(psutil.Process(int(line)))
    # The last goes first, so that a worker can hand its tasks back before its Redis stops.
    for program in filter(_is_alive, reversed(programs)):
        with suppress(psutil.NoSuchProcess):
            _ask_to_stop(program)
        kill_group(program.pid)


def _ask_to_stop(program: psutil.Process) -> None:
    for number, seconds in STOPS:
        program.send_signal(number)
        deadline = time.monotonic() + seconds
        while _is_alive(program) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_alive(program: psutil.Process) -> bool:
    """psutil tells a process from a later one that has its id."""
    with suppress(psutil.NoSuchProcess):
        return bool(program.is_running() and program.status() != psutil.STATUS_ZOMBIE)
    return False


if __name__ == "__main__":
    _watch()
