"""Signal handlers that last for a block, and a pipe that ends a wait when one arrives."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

INTERRUPT = signal.SIGUSR2
OURS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, INTERRUPT, signal.SIGCHLD)


class Bell:
    """Lets a signal handler or another thread end a wait on `descriptor`."""

    def __init__(self) -> None:
        self.reopen()

    def reopen(self) -> None:
        """For when a handler has closed its descriptors. Until then, it does nothing."""
        self.descriptor, self.clapper = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self.clapper, False)

    def ring(self) -> None:
        with suppress(OSError):
            os.write(self.clapper, b"\0")

    def silence(self) -> None:
        with suppress(OSError):
            os.read(self.descriptor, 65536)

    def close(self) -> None:
        with suppress(OSError):  # a handler has closed them
            os.close(self.descriptor)
            os.close(self.clapper)


def stopping() -> tuple[signal.Signals, ...]:
    """HUP is one of them, unless the script handles it or nohup has it ignored."""
    is_free = signal.getsignal(signal.SIGHUP) in (signal.SIG_DFL, _not_yet)
    return signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if is_free else [])


@contextmanager
def handling(handlers: Mapping[signal.Signals, Callable[[int], object]]) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handlers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {
        number: signal.signal(number, lambda number, _: handlers[signal.Signals(number)](number))
        for number in handlers
    }

    def restore() -> None:
        while before:
            signal.signal(*before.popitem())

    reset_in_forks(restore)
    try:
        yield
    finally:
        restore()


def reset_in_forks(reset: Callable[[], None]) -> None:
    """Call it in each new process, before a TERM can reach one of our handlers and be swallowed."""
    masks = threading.local()

    def before() -> None:
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, OURS)

    def after() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def after_in_child() -> None:
        reset()
        after()

    os.register_at_fork(before=before, after_in_parent=after, after_in_child=after_in_child)


@contextmanager
def held_back() -> Iterator[None]:
    """A child made in this block starts with our signals blocked, until `let_through`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, OURS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def let_through() -> None:
    """Early in a child, since its threads and programs would inherit the blocked signals.

    They do nothing until it has its handlers. A supervisor kills a child that has not started.
    """
    for number in (*stopping(), INTERRUPT):
        signal.signal(number, _not_yet)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, OURS)


def _not_yet(*_: object) -> None:
    pass


def restore_defaults() -> None:
    signal.set_wakeup_fd(-1)
    for number in OURS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
