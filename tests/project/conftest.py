import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.building import copy_checkout, run, wheel_of
from tests.support.django_site import Site
from tests.support.process import Process
from tests.support.pythons import python_for_django

ROOT = Path(__file__).resolve().parents[2]
READER = Path(__file__).with_name("reader")
# A Process always starts in this interpreter.
BECOME_COMMAND = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
SETTINGS = """
SECRET_KEY = "for tests"
INSTALLED_APPS = ["conqueue.contrib.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
TASKS = {
    "default": {
        "BACKEND": "conqueue.contrib.django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"POOLSIZE_PER_WORKER": 1},
    }
}
"""
TASKS_HEAD = """
import asyncio, os, time
from asgiref.sync import sync_to_async
from conqueue import current_task
from django.db import connection, transaction
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_enqueued, task_finished, task_started

@task
def echo(value=None):
    return value
"""


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The first of xdist's workers to need it builds it for all."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if own.name.startswith("popen-gw") else own
    link = shared / "wheel"
    with (shared / "wheel.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not link.exists():
            copy_checkout(source := tmp_path_factory.mktemp("source"))
            link.symlink_to(wheel_of(source))
    return link.resolve()


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """A folder with the wheel installed in it. First on PYTHONPATH, it hides the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, wheel)
    return folder


@pytest.fixture(scope="session")
def django_python(wheel, tmp_path_factory):
    """With Django and the wheel. Its tests are in one xdist group, so it is made once."""
    if not (python := python_for_django()):
        pytest.skip("Django 6 needs Python 3.12 or later. tools/test can fetch one.")
    run(python, "-m", "venv", venv := tmp_path_factory.mktemp("django"))
    wanted = [f"{wheel}[django,testing,reload,sentry]", "psycopg[binary,pool]", "structlog"]
    run(venv / "bin/pip", "install", *wanted)  # the suite's pip may be too old for that Python
    return venv / "bin/python"


@pytest.fixture
def site(django_python, start_program, redis_server, tmp_path):
    """A bare Django project on SQLite, with an app `shop` whose tasks the test writes."""
    site = Site(tmp_path / "site", django_python, start_program)
    site.environment["CONQUEUE_REDIS_URL"] = redis_server.url
    site.add("mysite/settings.py", SETTINGS)
    site.add("shop/__init__.py", "")
    site.add("shop/tasks.py", TASKS_HEAD)
    shutil.copy(ROOT / "examples/django_site/manage.py", site.folder)
    return site


@pytest.fixture
def project(project, installed):
    """Examples run from the wheel."""
    project.python_path = [installed]
    return project


@pytest.fixture
def start_program(installed):
    """Starts a command, and kills what is left of it after the test."""
    processes = []

    def start(*command, folder, from_wheel=True, **environment):
        arguments = ["-c", BECOME_COMMAND, *command]
        paths = [installed, *filter(None, [environment.get("PYTHONPATH")])]
        if from_wheel:
            environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        processes.append(Process(arguments, folder=folder, environment=os.environ | environment))
        return processes[-1]

    yield start
    for process in processes:
        process.kill_all()


@pytest.fixture
def follow_page(start_program, redis_server, tmp_path):
    """Runs a page's examples, as test_docs.py describes, with the given interpreter."""

    def follow(page, python=sys.executable):
        folder = tmp_path / "reader"
        folder.mkdir()
        (folder / "tools").symlink_to(ROOT / "tools")
        reader = start_program(
            python,
            READER / "follow_page.py",
            page,
            str(redis_server.port),
            folder=folder,
            from_wheel=python == sys.executable,  # any other has its own installation
            PATH=os.pathsep.join([str(Path(python).parent), os.environ["PATH"]]),
            PYTHONPATH=str(READER),
            CONQUEUE_REDIS_URL=redis_server.url,
        )
        return subprocess.CompletedProcess(page, reader.wait(timeout=100), reader.output)

    return follow
