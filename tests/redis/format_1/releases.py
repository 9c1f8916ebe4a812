"""Workers and producers of 0.1.0, from the repository's history, beside workers of this release."""

import itertools
import subprocess

from tests.support.project import ROOT
from tests.support.waiting import wait_until

COMMIT = "327a003"
WORKER = """
import socket
socket.gethostname = lambda: {host!r}
from tests.redis.format_1.app import serve
serve(Configuration, {queues!r}, {burst})
"""
PRODUCER = """
import itertools
from datetime import date
from tests.redis.format_1.app import Order, make_app, plain, report, ship
client, ledger = make_app(Configuration).client(), Ledger()
for number in itertools.count(1):
    question = ledger.wait_for("question", {name!r}, count=number, timeout=120)
    try:
        answer = {{"value": plain(eval(question.source))}}
    except Exception as error:
        answer = {{"error": f"{{type(error).__name__}}: {{error}}"}}
    ledger.note("answer", {name!r}, **answer)
"""


def export(folder):
    """Returns False if the history is not there."""
    try:
        tar = subprocess.run(["git", "archive", COMMIT, "conqueue"], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        return False
    if tar.returncode == 0:
        subprocess.run(["tar", "-x", "-C", folder], input=tar.stdout, check=True)
    return tar.returncode == 0


class Release:
    """Starts a project's processes with the package that is in `folder`."""

    def __init__(self, project, folder, host):
        self._project, self._folder, self._host = project, folder, host
        self._names = (f"{host}-{number}" for number in itertools.count())

    def worker(self, *queues, burst=False, **settings):
        source = WORKER.format(host=self._host, queues=queues or ("jobs",), burst=burst)
        return self._start(source, **settings)

    def drain(self, *queues, **settings):
        worker = self.worker(*queues, burst=True, **settings)
        assert worker.wait(timeout=60) == 0
        return worker

    def producer(self):
        """A function that has one lasting process evaluate an expression about its `client`."""
        name, ledger, numbers = next(self._names), self._project.ledger, itertools.count(1)
        process = self._start(PRODUCER.format(name=name))

        def ask(source):
            ledger.note("question", name, source=source)
            number = next(numbers)
            wait_until(lambda: ledger.entries("answer", name)[number - 1 :] or has_died())
            answer = ledger.entries("answer", name)[number - 1]
            if hasattr(answer, "error"):
                raise ProducerError(answer.error)
            return answer.value

        def has_died():
            assert process.is_running(), process.output

        return ask

    def _start(self, source, **settings):
        before, self._project.python_path = self._project.python_path, [self._folder, ROOT]
        try:
            return self._project.start_script(source, **settings)
        finally:
            self._project.python_path = before


class ProducerError(Exception):
    """What the other process raised, as "Type: message"."""
