"""What well-known libraries need in a worker, to behave as they do in a program of their own.

Nothing here imports one of them: each is looked after only if the application has loaded it.
"""

import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from typing import Any

from conqueue.lib.exceptions import TaskCancelled, TaskInterrupted, TaskTimeout
from conqueue.worker.logs.defaults import log
from conqueue.worker.logs.outputs import listener_on

_FLUSH_SECONDS = 2
_CANCEL_SECONDS = 1
# These start their threads again after a fork, or serve their children from the parent.
_FORK_SAFE_THREADS = ("conqueue-", "sentry", "Otel", "loguru-writer", "QueueFeederThread")


def threads_lost_in_a_fork() -> list[str]:
    kept = (threading.current_thread(), threading.main_thread())
    return [
        thread.name
        for thread in threading.enumerate()
        if thread not in kept
        and not thread.name.startswith(_FORK_SAFE_THREADS)
        and not _module_of(thread).startswith("sentry_sdk.")  # not all of its threads have names
        and not listener_on(thread)
    ]


def reseed_after_a_fork() -> None:
    """As Python does for `random`."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def flush_before_exit() -> None:
    """Sentry's own exit hook is the supervisor's."""
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.flush(timeout=_FLUSH_SECONDS)


def expect_an_interrupt() -> None:
    """psycopg cancels its query, and so keeps its connection usable, for these exceptions alone."""
    ours = (TaskTimeout, TaskCancelled, TaskInterrupted)
    for name in ("psycopg.connection", "psycopg.connection_async"):
        module: Any = sys.modules.get(name)
        if theirs := getattr(module, "_INTERRUPTED", None):
            module._INTERRUPTED = tuple({*ours, *(theirs if type(theirs) is tuple else [theirs])})


def cancel_queries(threads: Collection[int]) -> None:
    """PostgreSQL would go on with a query, and keep its locks, even after this process ends."""
    for connection in _querying_connections(threads):
        try:
            connection.cancel_safe(timeout=_CANCEL_SECONDS)
        except Exception as error:
            log.warning("A stopped task's query may run on; end it in PostgreSQL: %s", error)


def _module_of(thread: threading.Thread) -> str:
    return str(getattr(getattr(thread, "_target", None), "__module__", ""))


def _querying_connections(threads: Collection[int]) -> Iterator[Any]:
    for thread, innermost in sys._current_frames().items():
        for frame, _ in traceback.walk_stack(innermost) if thread in threads else ():
            place = frame.f_globals.get("__name__"), frame.f_code.co_name
            if place == ("psycopg.connection", "wait"):
                yield frame.f_locals["self"]
