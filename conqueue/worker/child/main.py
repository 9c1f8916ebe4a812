"""The top of a child process: cuts it loose from its parent, then runs the loop."""

import atexit
import fcntl
import multiprocessing.util
import os
import signal
import sys
import termios
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import QueueListener
from typing import NoReturn

from conqueue.worker import libraries, signals
from conqueue.worker.child.loop import Child, Place
from conqueue.worker.journal import STARTING, STATE, Journal
from conqueue.worker.logs import defaults
from conqueue.worker.logs.outputs import SetUp
from conqueue.worker.logs.relay import Relay
from conqueue.worker.workload import Workload

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 5


@dataclass(frozen=True)
class Wiring:
    """What a child gets from its supervisor. The numbers are descriptors."""

    lease: str
    journal: int
    lifeline: int
    log_pipe: int
    crowd_file: int
    log_set_up: SetUp
    burst: bool
    suspects_of: list[str]

    @property
    def descriptors(self) -> tuple[int, ...]:
        return self.journal, self.lifeline, self.log_pipe, self.crowd_file


def die_with_supervisor(lifeline: int) -> None:
    """Kill this process group when the supervisor's end of the pipe closes."""
    if sys.platform == "linux":
        # The kernel does it, so it works while a handler holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            _kill_group_after_read(lifeline)  # it may have closed already
    else:
        threading.Thread(target=_kill_group_after_read, args=[lifeline], daemon=True).start()


def run_child(
    workload: Workload, wiring: Wiring, listeners: Sequence[QueueListener] = ()
) -> NoReturn:
    journal = Journal(wiring.journal)
    status = 1
    try:
        signals.let_through()
        atexit._clear()  # the script's exit hooks are the supervisor's
        _leave_the_terminal()
        defaults.print_promptly()
        relay = Relay(wiring.log_pipe, wiring.log_set_up, listeners)
        place = Place(wiring.crowd_file, wiring.suspects_of, _watch_descriptors(wiring))
        child = Child(workload, wiring.lease, journal, place, burst=wiring.burst)
        _protect_from_own_forks(wiring)
        for number in signals.stopping():
            signal.signal(number, lambda *_: child.stop())
        signal.signal(signals.INTERRUPT, lambda *_: child.interrupt())
        child.run()
        _prepare_to_exit(relay)
        status = 0
    except BaseException:
        if journal.words[STATE] == STARTING:
            leave_last_words(journal)
        else:
            traceback.print_exc()
    finally:
        defaults.flush_streams()
        # Not sys.exit: the rest of the user's script is the supervisor's.
        os._exit(status)


def leave_last_words(journal: Journal) -> None:
    """Tell the supervisor why this child could not start."""
    journal.clear()
    journal.write_line(traceback.format_exc().encode(errors="replace")[-16_000:])


def _leave_the_terminal() -> None:
    """The system would freeze our process group when a program in it read or set the terminal."""
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # if there is one
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


def _prepare_to_exit(relay: Relay) -> None:
    """What Python does as it exits, for what this child has set up: logs and events must leave."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_EXIT_SECONDS)
    earlier = set(threading.enumerate())
    atexit._run_exitfuncs()
    relay.close()
    libraries.flush_before_exit()
    multiprocessing.util._run_finalizers()  # type: ignore[attr-defined]  # which flush its queues
    for thread in set(threading.enumerate()) - earlier:
        if not thread.daemon:
            thread.join()  # OpenTelemetry's handler flushes on one


def _watch_descriptors(wiring: Wiring) -> Callable[[], bool]:
    """Returns a check that no handler has closed them. The lifeline stands for the rest."""
    inode = os.fstat(wiring.lifeline).st_ino

    def are_open() -> bool:
        with suppress(OSError):
            if os.fstat(wiring.lifeline).st_ino == inode:
                return True
        if sys.platform == "linux":
            import ctypes

            # Only now, since it would end this process before the pipe could end its whole group.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return False

    return are_open


def _protect_from_own_forks(wiring: Wiring) -> None:
    """A process that a handler starts gets ordinary signals, and of our pipes only the log's."""
    for descriptor in wiring.descriptors:
        os.set_inheritable(descriptor, False)
    inherited = [descriptor for descriptor in wiring.descriptors if descriptor != wiring.log_pipe]

    def reset() -> None:
        if inherited:
            signals.restore_defaults()
        while inherited:
            with suppress(OSError):  # a handler has closed it
                os.close(inherited.pop())

    signals.reset_in_forks(reset)


def _kill_group_after_read(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
