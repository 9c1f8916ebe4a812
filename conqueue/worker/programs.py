"""The programs that each attempt has started, so that they end when it is stopped.

They get TERM as the handler is interrupted, and KILL once it has cleaned up.
"""

import functools
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from conqueue.lib.running import running
from conqueue.worker import forks

if TYPE_CHECKING:
    from psutil import Process

_PRUNE_EVERY = 64


class Programs:
    """A task here is what `current_task()` gives."""

    def __init__(self) -> None:
        # Those that had cut themselves loose end only with the child's process group, and later
        # tasks may have counted on the others. So the child is then replaced.
        self.any_killed = False
        # While only one runs, it owns what threads start that do not carry its context.
        self.sole_task: Callable[[], object] | None = None
        self._started: WeakKeyDictionary[object, set[Process]] = WeakKeyDictionary()

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Python has no hook that gives a new process's id, so this wraps the ways to one."""
        depth = forks.depth

        def noting(start: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(start)
            def start_and_note(*args: Any, **kwargs: Any) -> Any:
                forked = start(*args, **kwargs)
                if forks.depth == depth and (find_task := running.get(None) or self.sole_task):
                    self._add(find_task(), forked or args[0].pid)
                return forked

            return start_and_note

        ways = [(subprocess.Popen, "__init__"), (BaseProcess, "start"), (os, "fork")]
        originals = [(owner, name, getattr(owner, name)) for owner, name in ways]
        for owner, name, start in originals:
            setattr(owner, name, noting(start))
        try:
            yield
        finally:
            for owner, name, start in originals:
                setattr(owner, name, start)

    def add_descendants(self, task: object) -> None:
        """Before any of them ends, since nothing then leads to what it has started."""
        for process in tuple(started := self._started.get(task, set())):
            with _unless_gone():
                started.update(process.children(recursive=True))

    def terminate(self, task: object) -> None:
        _send(self._started.get(task, ()), signal.SIGTERM)

    def kill(self, task: object) -> None:
        if task in self._started:
            self.any_killed = True
            self.add_descendants(task)
            _send(self._started.pop(task, ()), signal.SIGKILL)

    def _add(self, task: object, pid: int) -> None:
        import psutil  # most workers never need it

        started = self._started.setdefault(task, set())
        if _is_for_an_executor():
            return  # other tasks may share it, so it ends only with the child
        if len(started) % _PRUNE_EVERY == 0:
            started -= {process for process in tuple(started) if not process.is_running()}
        with _unless_gone():
            started.add(psutil.Process(pid))


def _is_for_an_executor() -> bool:
    """A ProcessPoolExecutor starts its processes for whichever task first uses it."""
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return "concurrent.futures.process" in modules


def _send(processes: Iterable["Process"], number: int) -> None:
    for process in tuple(processes):
        with _unless_gone():
            process.send_signal(number)  # which checks that the id has not passed to another


def _unless_gone() -> suppress:
    import psutil

    return suppress(psutil.NoSuchProcess, psutil.AccessDenied)
