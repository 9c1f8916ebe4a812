"""A user's project: a folder, its settings, and the scripts that run in it.

Keyword arguments in capitals are settings. They hold for that client or process alone, on top
of those given to `configure`.
"""

import os
import signal
import sqlite3
import textwrap
from contextlib import ExitStack, closing
from pathlib import Path

from conqueue.conqueue import Conqueue
from tests.support import steps
from tests.support.ledger import FOLDER_VARIABLE, Ledger
from tests.support.process import Process, is_stopped
from tests.support.settings import (
    SETTINGS_VARIABLE,
    configuration,
    inherited_environment,
    url_variable,
)
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
STARTUP = Path(__file__).with_name("startup")

SCRIPT_HEADER = """\
from conqueue.conqueue import Conqueue
from tests.support.ledger import Ledger
from tests.support.settings import given_configuration

Configuration = given_configuration()
"""


class Project:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.ledger = Ledger(folder)
        self._settings = {"POOLSIZE_PER_WORKER": 2, **settings}
        self._processes = []
        self.shows_output = True  # pytest shows it if the test failed
        self.python_path = [ROOT]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill_all()
            if self.shows_output:
                print(f"--- output of process {process.pid}\n{process.output[-6000:]}")

    def configure(self, **settings):
        self._settings.update(settings)

    def client(self, **settings):
        return Conqueue(configuration(**self._settings | settings)).client()

    def start_worker(self, queues=("jobs",), *, burst=False, before="", options=None, **settings):
        """Start a worker script that has no `__main__` guard.

        `queues` maps names to handlers that can be imported; bare names get `steps.run`.
        `before` is source code to run first, and `options` go to `register_task`.
        """
        handlers = queues if isinstance(queues, dict) else dict.fromkeys(queues, steps.run)
        lines = [textwrap.dedent(before), "worker = Conqueue(Configuration).worker()"]
        for queue, handler in handlers.items():
            path = f"{handler.__module__}.{handler.__qualname__}"
            lines.append(f"import {handler.__module__}")
            lines.append(f"worker.register_task({queue!r}, {path}, **{options or {}!r})")
        lines.append(f"worker.listen_tasks(burst={burst})")
        return self.start_script("\n".join(lines), **settings)

    def drain(self, *arguments, timeout=60, **options):
        """Run a burst worker to a clean exit."""
        worker = self.start_worker(*arguments, burst=True, **options)
        assert worker.wait(timeout=timeout) == 0
        return worker

    def freeze(self, worker):
        """Stop all its processes, at a moment when none has a SQLite store's write lock."""
        url = self._settings["REDIS_URL"]
        with ExitStack() as stack:
            if url.startswith("sqlite:///"):
                file = sqlite3.connect(url.removeprefix("sqlite:///"), 20, isolation_level=None)
                stack.enter_context(closing(file)).execute("BEGIN IMMEDIATE")
            wait_until(
                lambda: worker.signal_all(signal.SIGSTOP) or all(map(is_stopped, worker.family()))
            )

    def start_script(self, source, **settings):
        """Start source code that may use `Conqueue`, `Configuration` and `Ledger`."""
        script = self.write_module(f"script_{len(self._processes)}", source)
        return self.start_python(script, **settings)

    def write_module(self, name, source):
        """Write a module that scripts can import, with the same names in reach."""
        path = self.folder / f"{name}.py"
        path.write_text(SCRIPT_HEADER + textwrap.dedent(source) + "\n", encoding="utf-8")
        return path

    def start_python(self, *arguments, environment=None, **settings):
        settings = self._settings | settings
        ours = {
            "PYTHONPATH": os.pathsep.join(map(str, [*self.python_path, STARTUP])),
            url_variable(self._settings["REDIS_URL"]): self._settings["REDIS_URL"],
            FOLDER_VARIABLE: str(self.folder),
            SETTINGS_VARIABLE: repr(settings),
        }
        variables = inherited_environment() | ours | (environment or {})
        self._processes.append(Process(arguments, folder=self.folder, environment=variables))
        return self._processes[-1]
