"""The top of a child process: cuts it loose from its parent, then runs the loop."""

import fcntl
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from conqueue.worker import logs, signals
from conqueue.worker.child import Child, Place
from conqueue.worker.journal import STARTING, STATE, Journal
from conqueue.worker.plan import Plan

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Wiring:
    """What a child gets from its supervisor. The numbers are descriptors."""

    lease: str
    journal: int
    lifeline: int
    log_pipe: int
    crowd_file: int
    log_levels: dict[str, int]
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


def run_child(plan: Plan, wiring: Wiring) -> NoReturn:
    journal = Journal(wiring.journal)
    status = 1
    try:
        logs.print_promptly()
        sender = logs.send_to_supervisor(wiring.log_pipe, wiring.log_levels)
        place = Place(wiring.crowd_file, wiring.suspects_of, _watch_descriptors(wiring, sender))
        child = Child(plan, wiring.lease, journal, place, burst=wiring.burst)
        _protect_from_own_forks(wiring, sender)
        for number in signals.STOP:
            signal.signal(number, lambda *_: child.stop())
        signal.signal(signals.INTERRUPT, lambda *_: child.interrupt())
        signals.let_through()
        child.run()
        status = 0
    except BaseException:
        if journal.words[STATE] == STARTING:
            leave_last_words(journal)
        else:
            traceback.print_exc()
    finally:
        logs.flush_streams()
        # Not sys.exit: the rest of the user's script, and its exit hooks, are the supervisor's.
        os._exit(status)


def leave_last_words(journal: Journal) -> None:
    """Tell the supervisor why this child could not start."""
    journal.clear()
    journal.write_line(traceback.format_exc().encode(errors="replace")[-16_000:])


def _watch_descriptors(wiring: Wiring, sender: logs.Sender) -> Callable[[], bool]:
    """Returns a check that no handler has closed them. The lifeline stands for the rest."""
    inode = os.fstat(wiring.lifeline).st_ino

    def are_open() -> bool:
        with suppress(OSError):
            if os.fstat(wiring.lifeline).st_ino == inode:
                return True
        sender.disconnect()
        if sys.platform == "linux":
            import ctypes

            # Only now, since it would end this process before the pipe could end its whole group.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return False

    return are_open


def _protect_from_own_forks(wiring: Wiring, sender: logs.Sender) -> None:
    """A process that a handler starts gets ordinary signals, and cannot write to our pipes."""
    inherited = list(wiring.descriptors)
    for descriptor in inherited:
        os.set_inheritable(descriptor, False)
    masks = threading.local()

    def before() -> None:
        # A TERM that reached the new process before its reset would be swallowed.
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, signals.OURS)

    def after() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def reset() -> None:
        if inherited:
            signals.restore_defaults()
            sender.disconnect()
        while inherited:
            with suppress(OSError):  # a handler has closed it
                os.close(inherited.pop())
        after()

    os.register_at_fork(before=before, after_in_parent=after, after_in_child=reset)


def _kill_group_after_read(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
