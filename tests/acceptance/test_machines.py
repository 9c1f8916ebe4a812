"""Pythons and containers that differ from a developer's."""

import subprocess
import sys

import psutil
import pytest

from tests.support.steps import fast, step
from tests.support.waiting import wait_until

pytestmark = pytest.mark.not_on_a_cluster("it is about the worker's own processes")
AS_PID_1 = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]


def test_a_pool_runs_on_a_python_with_no_memfd(project, client):
    task = client.add_task("jobs", "as on conda")
    project.drain(before="import os; vars(os).pop('memfd_create', None)")
    assert task.result() == "as on conda"


def test_a_worker_starts_no_process_but_its_children(project, client):
    worker = project.start_worker(before="import multiprocessing as m; m.set_start_method('spawn')")
    client.add_task("jobs", "up").result(timeout=20)
    wait_until(lambda: len(worker.family()) >= 3)
    assert len(worker.family()) == 3


def leave_an_orphan(name):
    subprocess.run("true &", shell=True, check=True)


def test_a_supervisor_that_is_pid_1_leaves_no_zombies(project, client):
    if subprocess.run([*AS_PID_1, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no process namespaces")
    again = f"{[*AS_PID_1, sys.executable]!r} + sys.argv"
    worker = project.start_worker(
        before=f"import os, sys\nif os.getpid() != 1: os.execvp('unshare', {again})"
    )
    for task in client.add_tasks("jobs", [step(leave_an_orphan, name) for name in fast(20)]):
        task.result(timeout=20)
    wait_until(lambda: len(psutil.Process(worker.pid).children(recursive=True)) == 3)
