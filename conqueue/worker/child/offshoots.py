"""What each attempt has started beside itself, so that it ends when the attempt is stopped.

Programs get TERM as the handler is interrupted, and KILL once it has cleaned up. An executor's
thread cannot be stopped, but its query is cancelled, and work that it has not begun is dropped.
The wrappers note them on whichever thread starts one. An Attempt calls the rest: `note_stop` and
`interrupt` on the main thread, perhaps in a signal handler, and `end` on its handler's thread.
"""

import functools
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from conqueue.lib.running import running
from conqueue.worker import libraries
from conqueue.worker.child import forks

if TYPE_CHECKING:
    from psutil import Process

Function = Callable[..., Any]
_PRUNE_EVERY = 64


class _Owned:
    def __init__(self) -> None:
        # Each comes before its descendants. A shell that outlived its command would run the next.
        self.programs: dict[Process, None] = {}
        self.has_started_programs = False
        self.threads: set[int] = set()
        self.is_stopped = self.is_interrupted = False


class Offshoots:
    """A task here is what `current_task()` gives."""

    def __init__(self) -> None:
        # A stopped attempt's threads, and programs that have cut themselves loose, end only with
        # the child. And later tasks may have counted on the programs that were killed.
        self.need_a_new_child = False
        # While only one runs, it owns what threads start that do not carry its context.
        self.sole_task: Callable[[], object] | None = None
        self._by_task: WeakKeyDictionary[object, _Owned] = WeakKeyDictionary()
        self._by_thread: dict[int, _Owned] = {}
        self._depth = forks.depth

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Python has no hooks for these, so it wraps them."""
        wrappers: list[tuple[object, str, Callable[[Function], Function]]] = [
            (subprocess.Popen, "__init__", self._noting_the_process),
            (BaseProcess, "start", self._noting_the_process),
            (os, "fork", self._noting_the_process),
            (os, "system", lambda _: _interruptible_system),
            (ThreadPoolExecutor, "submit", self._noting_the_thread),
        ]
        originals = [getattr(owner, name) for owner, name, _ in wrappers]
        for (owner, name, wrap), original in zip(wrappers, originals, strict=True):
            setattr(owner, name, wrap(original))
        try:
            yield
        finally:
            for (owner, name, _), original in zip(wrappers, originals, strict=True):
                setattr(owner, name, original)

    def note_stop(self, task: object) -> None:
        """Before any program ends, since nothing then leads to what it has started."""
        if owned := self._by_task.get(task):
            owned.is_stopped = True
            _add_descendants(owned)

    def interrupt(self, task: object) -> None:
        if owned := self._by_task.get(task):
            owned.is_interrupted = True
            _send(owned.programs, signal.SIGTERM)
            libraries.cancel_queries(set(owned.threads))

    def end(self, task: object) -> None:
        if owned := self._by_task.pop(task, None):
            self.need_a_new_child |= owned.has_started_programs or bool(owned.threads)
            _add_descendants(owned)
            _send(owned.programs, signal.SIGKILL)
            if not owned.is_interrupted:  # a coroutine can end before `interrupt` gets its turn
                libraries.cancel_queries(set(owned.threads))

    def _owner(self) -> _Owned | None:
        if forks.depth != self._depth:
            return None
        if owned := self._by_thread.get(threading.get_ident()):
            return owned
        find_task = running.get(None) or self.sole_task
        return self._by_task.setdefault(find_task(), _Owned()) if find_task else None

    def _noting_the_process(self, start: Function) -> Function:
        @functools.wraps(start)
        def start_and_note(*args: Any, **kwargs: Any) -> Any:
            if not (owned := self._owner()):
                return start(*args, **kwargs)
            # A stop may come at any moment once the program runs, so the slow import comes first.
            import_module("psutil")
            forked = None
            try:
                return (forked := start(*args, **kwargs))
            finally:
                pid = forked or (args and getattr(args[0], "pid", None))
                if pid and forks.depth == self._depth:
                    _add_program(owned, pid)

        return start_and_note

    def _noting_the_thread(self, submit: Function) -> Function:
        @functools.wraps(submit)
        def submit_and_note(executor: object, work: Function, /, *args: Any, **kwargs: Any) -> Any:
            if owned := self._owner():
                work = functools.partial(self._work_for, owned, owned.is_stopped, work)
            return submit(executor, work, *args, **kwargs)

        return submit_and_note

    def _work_for(
        self, owned: _Owned, is_clean_up: bool, work: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        if owned.is_stopped and not is_clean_up:
            raise CancelledError
        thread = threading.get_ident()
        self._by_thread[thread] = owned
        owned.threads.add(thread)
        try:
            return work(*args, **kwargs)
        finally:
            owned.threads.discard(thread)
            del self._by_thread[thread]


def _interruptible_system(command: str | bytes) -> int:
    """The real one waits in C, where no signal handler runs, and tells no process id."""
    program = subprocess.Popen(command, shell=True, close_fds=False, restore_signals=False)
    status = program.wait()
    return -status if status < 0 else status << 8


def _add_program(owned: _Owned, pid: int) -> None:
    import psutil  # most workers never need it

    owned.has_started_programs = True
    # A ProcessPoolExecutor starts its processes for whichever task first uses it.
    callers = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    if "concurrent.futures.process" in callers:
        return
    if len(owned.programs) % _PRUNE_EVERY == 0:
        for ended in [one for one in tuple(owned.programs) if not one.is_running()]:
            owned.programs.pop(ended, None)
    with _unless_gone():
        owned.programs[psutil.Process(pid)] = None
    if owned.is_stopped:  # `note_stop` came too early to see it
        _add_descendants(owned)


def _add_descendants(owned: _Owned) -> None:
    for process in tuple(owned.programs):
        with _unless_gone():
            owned.programs.update(dict.fromkeys(process.children(recursive=True)))


def _send(processes: Iterable["Process"], number: int) -> None:
    for process in tuple(processes):
        with _unless_gone():
            process.send_signal(number)  # which checks that the id has not passed to another


def _unless_gone() -> suppress:
    import psutil

    return suppress(psutil.NoSuchProcess, psutil.AccessDenied)
