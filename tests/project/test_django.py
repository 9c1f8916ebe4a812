"""Django's task API, in the real project of examples/django_site, on SQLite."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.building import run
from tests.support.project import ROOT

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("django")]

SHELL_HEAD = """
import json, subprocess, sys
from guestbook.extra import *
from guestbook.tasks import *

def work(*queues):
    subprocess.run([sys.executable, "manage.py", "conqueue_worker", "--burst", *queues], check=True)
"""
EXTRA_TASKS = """
import asyncio, os
from django.db import connection
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started

class Outer:
    class Broken(Exception): ...

@task
def fail():
    raise Outer.Broken("no")

@task(retries=2, backoff=(0, 0), takes_context=True)
def flaky(context):
    assert context.attempt == 3

@task
def unstorable():
    return {1: "a"}

@task
def huge(data=None):
    for _ in range(40):
        data = [data, data]
    return data

@task
def crash():
    os.abort()

@task(timeout=0.5)
async def hang():
    try:
        await asyncio.sleep(60)
    finally:
        print("stopped in place")

@task
def was_connected():
    before = connection.connection is not None
    connection.ensure_connection()
    return before

@receiver([task_started, task_finished])
def note(task_result, **_):
    with open("signals.txt", "a") as file:
        print(task_result.task.name, task_result.status, len(task_result.errors), file=file)
"""


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """Django 6 needs Python 3.12, so this looks for one even when the suite runs on 3.11."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [sys.executable, *filter(None, map(shutil.which, ["python3.13", "python3.12"]))]
    too_old = "import sys; sys.exit(sys.version_info < (3, 12))"
    for candidate in [*candidates, *pyenv.glob("versions/3.*/bin/python")]:
        if subprocess.run([candidate, "-c", too_old], capture_output=True).returncode == 0:
            run(candidate, "-m", "venv", venv := tmp_path_factory.mktemp("django"))
            run(venv / "bin/pip", "install", f"{wheel}[django]")
            return venv / "bin/python"
    pytest.skip("Django 6 needs Python 3.12 or later, and there is none on this machine.")


class Site:
    def __init__(self, start, folder):
        self._start = start
        self.folder = folder

    def manage(self, *arguments, status=0):
        command = self._start("manage.py", *arguments)
        assert command.wait(timeout=60) == status, command.output
        return command.output

    def shell(self, source):
        """Runs the source, in which `work()` is a burst worker, and gives its last line as JSON."""
        *lines, last = textwrap.dedent(source).strip().splitlines()
        code = SHELL_HEAD + "\n".join([*lines, f"print('RESULT', json.dumps({last}))"])
        self.output = self.manage("shell", "--no-imports", "-c", code)
        return json.loads(self.output.rpartition("RESULT")[2])

    def set(self, line):
        with (self.folder / "mysite/settings.py").open("a") as settings:
            settings.write(f"\nOPTIONS = TASKS['default']['OPTIONS']\n{line}\n")


@pytest.fixture
def site(python, start_program, redis_server, tmp_path):
    folder = Path(shutil.copytree(ROOT / "examples/django_site", tmp_path / "site"))
    (folder / "guestbook/extra.py").write_text(EXTRA_TASKS)

    def start(*arguments):
        return start_program(
            python, *arguments, folder=folder, from_wheel=False, CONQUEUE_REDIS_URL=redis_server.url
        )

    site = Site(start, folder)
    site.manage("migrate", "--run-syncdb")
    return site


@pytest.mark.parametrize("options", [{}, {"START_METHOD": "fresh"}, {"CONCURRENCY": 5}], ids=str)
def test_plain_async_and_deferred_tasks_have_results(site, options):
    site.set(f"OPTIONS.update({options})")
    found = site.shell("""
        from datetime import timedelta
        from django.utils import timezone
        tomorrow = timezone.now() + timedelta(days=1)
        signed, later = sign.enqueue("Ada"), sign.using(run_after=tomorrow).enqueue(name="Bo")
        work("default")
        thanked = thank.enqueue("Ada")
        work()
        thanked.refresh()
        signed, later = sign.get_result(signed.id), sign.get_result(later.id)
        assert signed.enqueued_at <= signed.started_at <= signed.finished_at
        assert later.task.run_after == tomorrow and signed.worker_ids[0]
        [signed.return_value, signed.args, thanked.return_value, later.status, later.kwargs]
    """)
    assert found == [1, ["Ada"], "Thanks, Ada: one of 1 (attempt 1)", "READY", {"name": "Bo"}]


def test_failures_have_their_errors_and_signals_and_no_retries_unless_asked(site):
    site.set("OPTIONS.update(POOLSIZE_PER_WORKER=1, CRASH_RETRIES=0)")
    found = site.shell("""
        results = [one.enqueue() for one in (fail, crash, hang, unstorable, flaky)]
        work()
        [result.refresh() for result in results]
        assert results[4].started_at < results[4].last_attempted_at
        [[r.status, r.attempts, [e.exception_class_path for e in r.errors]] for r in results]
    """)
    assert found == [
        ["FAILED", 1, ["guestbook.extra.Outer.Broken"]],
        ["FAILED", 1, ["conqueue.ProcessDied"]],
        ["FAILED", 1, ["conqueue.lib.exceptions.TaskTimeout"]],
        ["FAILED", 1, ["conqueue.lib.exceptions.PayloadError"]],
        ["SUCCESSFUL", 3, ["builtins.AssertionError"] * 2],
    ]
    signals = (site.folder / "signals.txt").read_text().splitlines()
    assert signals[:4] == ["fail RUNNING 0", "fail FAILED 1", "crash RUNNING 0", "crash FAILED 1"]
    assert (signals[-1], "stopped in place" in site.output) == ("flaky SUCCESSFUL 2", True)


@pytest.mark.parametrize(("max_age", "expected"), [(0, [False, False]), (None, [False, True])])
def test_connections_never_cross_a_fork_and_stale_ones_are_closed(site, max_age, expected):
    (site.folder / "eager.py").write_text(
        "from django.db import connection\nconnection.ensure_connection()"
    )
    site.set(f"DATABASES['default']['CONN_MAX_AGE'] = {max_age}")
    site.set("OPTIONS.update(POOLSIZE_PER_WORKER=1, TASK_MODULES=['eager'])")
    source = """
        results = [was_connected.enqueue() for _ in range(2)]
        work()
        [was_connected.get_result(result.id).return_value for result in results]
    """
    assert site.shell(source) == expected


def test_no_other_module_that_redis_names_is_imported(site, redis_connection):
    for name in ("outside.py", "guestbook/__main__.py"):
        (site.folder / name).write_text("open('imported', 'w')")
    for name in (
        "outside.run",
        "guestbook.__main__.run",
        "guestbook.extra.os",
        "guestbook.gone.run",
    ):
        redis_connection.rpush("conqueue:default", json.dumps({"type": name}))
    assert site.manage("conqueue_worker", "--burst").count("waits for a worker") == 4
    assert not (site.folder / "imported").exists()


def test_mistakes_name_their_fix(site):
    assert "not in the backend's QUEUES" in site.manage("conqueue_worker", "mial", status=1)
    priority = "from guestbook.tasks import sign; sign.using(priority=5)"
    assert "does not support setting priority" in site.manage("shell", "-c", priority, status=1)
    site.set("OPTIONS['REDIS_URI'] = 'x'")
    assert "Unknown setting 'REDIS_URI'; did you mean 'REDIS_URL'?" in site.manage(
        "check", status=1
    )
    site.set("import django.tasks; INSTALLED_APPS.remove('conqueue.contrib.django')")
    assert "conqueue.E001" in site.manage("check", status=1)


def test_a_value_whose_json_would_be_huge_is_refused(site):
    refusal, status = site.shell("""
        from conqueue import PayloadError
        try:
            huge.enqueue(huge.call())
        except PayloadError as error:
            refusal = str(error)
        result = huge.enqueue()
        work()
        result.refresh()
        [refusal, result.status]
    """)
    assert "over MAX_PAYLOAD_BYTES" in refusal and status == "FAILED"
