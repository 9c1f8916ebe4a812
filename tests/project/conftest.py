import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.building import copy_checkout, run, wheel_of
from tests.support.process import Process

ROOT = Path(__file__).resolve().parents[2]
READER = Path(__file__).with_name("reader")
# A Process always starts in this interpreter.
BECOME_COMMAND = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    copy_checkout(source := tmp_path_factory.mktemp("source"))
    return wheel_of(source)


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """A folder with the wheel installed in it. First on PYTHONPATH, it hides the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, wheel)
    return folder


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
