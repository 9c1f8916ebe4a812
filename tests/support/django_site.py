"""A Django project in a folder, and its management commands."""

import json
import textwrap
from urllib.parse import urlsplit

SHELL_HEAD = """
import json, subprocess, sys
from datetime import timedelta
from django.tasks import task_backends
from django.utils import timezone
from conqueue.contrib.django import options
from shop.tasks import *

client = task_backends["default"].app.client()

def work(*arguments):
    command = [sys.executable, "manage.py", "conqueue_worker", "--burst", *arguments]
    subprocess.run(command, check=True)

def refusal(function, *args):
    try:
        function(*args)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

def fresh(result):
    return result.task.get_result(result.id)
"""


class Site:
    def __init__(self, folder, python, start_program, **environment):
        self.folder = folder
        self.environment = environment
        self._python = python
        self._start_program = start_program

    def start(self, *arguments):
        command = (self._python, "manage.py", *arguments)
        return self._start_program(
            *command, folder=self.folder, from_wheel=False, **self.environment
        )

    def manage(self, *arguments, status=0):
        command = self.start(*arguments)
        assert command.wait(timeout=90) == status, command.output
        return command.output

    def shell(self, source):
        """Runs the source after SHELL_HEAD, and gives the value of its last line."""
        *lines, last = textwrap.dedent(source).strip().splitlines()
        code = SHELL_HEAD + "\n".join([*lines, f"print('RESULT', json.dumps({last}))"])
        self.output = self.manage("shell", "--no-imports", "-c", code)
        return json.loads(self.output.rpartition("RESULT")[2])

    def add(self, name, source):
        """Add source code to a file, which need not exist."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"\n{textwrap.dedent(source)}\n")

    def set(self, source):
        self.add("mysite/settings.py", "BACKEND = TASKS['default']; OPTIONS = BACKEND['OPTIONS']")
        self.add("mysite/settings.py", source)

    def use_postgres(self, url):
        parts = urlsplit(url)
        place = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username}
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": parts.path[1:], **place}
        self.set(f"DATABASES['default'] = {database}")
