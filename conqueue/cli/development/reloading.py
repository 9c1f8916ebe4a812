"""Starts programs again whenever a Python file changes."""

import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import click

from conqueue.cli.development.program import Program
from conqueue.cli.development.watchdog import watching
from conqueue.lib.importing import needs_extra
from conqueue.lib.text import printable

with needs_extra("reload"):
    import watchfiles

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def keep_reloading(worker: Program, folders: Sequence[str]) -> int:
    """Until a signal, which the worker gets too, as it does each later one. Returns its status."""
    stop = threading.Event()

    def pass_on(number: int, _: object) -> None:
        stop.set()
        worker.send(number)

    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    with watching() as watchdog:
        restart = partial(worker.restart, watchdog)
        try:
            reload_until(stop, {"worker": worker}, folders, start=restart, reload=restart)
            return worker.wait_for_stop()
        finally:
            worker.stop()


def reload_until(
    stop: threading.Event,
    programs: Mapping[str, Program],
    folders: Sequence[str],
    *,
    start: Callable[[], None],
    reload: Callable[[], None],
    check: Callable[[], None] = lambda: None,
) -> None:
    # If watchfiles filtered, steady writes to a database here would keep it from ever yielding.
    is_python = watchfiles.PythonFilter()
    updates = watchfiles.watch(
        *folders,
        watch_filter=None,
        stop_event=stop,
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    # They first start once the watch is on, so that no edit falls in between.
    for turn, events in enumerate(updates):
        check()
        changes = [path for change, path in events if is_python(change, path)]
        if turn == 0:
            start()
        if changes:
            path = min(os.path.relpath(path) for path in changes)
            click.secho(printable(f"{path} changed. Reloading."), bold=True)
            reload()
        for name, program in programs.items():
            if program.has_just_ended() and not stop.is_set():
                click.secho(f"The {name} has stopped. Save a file to start it again.", fg="yellow")
