"""The clerks of a run, one at a time. When one is killed, a successor takes its place."""

import json
import threading
from contextlib import contextmanager

from tests.chaos.evidence import Added
from tests.chaos.fleet import environment_for
from tests.support.process import Process

# Their tasks' numbers lie above the producer's.
_FIRST_NUMBER, _NUMBERS_EACH = 1_000_000_000, 1_000_000


class Clerks:
    """`problems` has those that exited by themselves."""

    def __init__(self, store, folder, python_path):
        self.all, self.problems = [], []
        self._store, self._folder, self._python_path = store, folder, python_path
        self._lock = threading.Lock()

    def __enter__(self):
        self._start()
        return self

    def __exit__(self, *exception):
        self._kill()

    @contextmanager
    def current(self):
        """It suffers one fault at a time."""
        with self._lock:
            yield self.all[-1]

    def replace(self):
        self._kill()
        self._start()

    def read_tasks(self):
        tasks = {}
        lines = [line for clerk in self.all for line in clerk.output.splitlines()]
        for word, numbers, *facts in (json.loads(line) for line in lines if line.startswith("[")):
            if word == "adding":
                queue, key, at = facts
                tasks |= {number: Added(queue, at, accepted=False, key=key) for number in numbers}
            else:
                for number, task_id in zip(numbers, facts[0], strict=False):
                    tasks[number].id, tasks[number].accepted = task_id, True
        return tasks

    def _start(self):
        name, first = f"clerk-{len(self.all) + 1}", _FIRST_NUMBER + _NUMBERS_EACH * len(self.all)
        order = {"name": name, "first_number": first, "settings": self._store.settings}
        arguments = ["-m", "tests.chaos.sqlite.clerk_script", json.dumps(order)]
        environment = environment_for(name, self._python_path)
        self.all.append(Process(arguments, folder=self._folder, environment=environment))

    def _kill(self):
        had_exited = not (clerk := self.all[-1]).is_running()
        clerk.kill_all()
        if had_exited:
            self.problems.append(f"a clerk had exited by itself: {clerk.output[-1000:]}")
