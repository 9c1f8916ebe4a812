"""On Windows, producers work and workers say what they need.

It is simulated, by taking away what Windows lacks.
"""

import json

import pytest

from tests.acceptance.actions import echo

# These pick their Windows parts as they load, and those cannot load here.
AS_WINDOWS = """
import asyncio, ctypes, mmap, os, select, selectors, signal, socket, ssl, subprocess, sys, sysconfig
import shutil, tempfile, urllib.request, uuid, zoneinfo
import click, rich.console
asyncio.new_event_loop().close()

def remove(module, names):
    for name in names.split():
        vars(module).pop(name, None)

def select_sockets(readers, writers, others, timeout=None, real=select.select):
    if not (readers or writers or others):
        raise OSError(22, "An invalid argument was supplied")
    return real(readers, writers, others, timeout)

remove(select, "poll epoll kqueue POLLIN POLLOUT")
remove(selectors, "PollSelector EpollSelector KqueueSelector")
select.select, selectors.DefaultSelector = select_sockets, selectors.SelectSelector
remove(os, "fork register_at_fork killpg setsid setpgid getpgid getuid memfd_create nice")
remove(os, "sched_getaffinity WNOHANG O_NONBLOCK")
os.process_cpu_count = os.cpu_count
remove(signal, "pthread_kill pthread_sigmask setitimer alarm")
remove(signal, "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2")
remove(socket, "MSG_DONTWAIT")
remove(mmap, "MAP_SHARED MAP_PRIVATE")
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp", "psutil"]))
sys.platform = "win32"
"""


@pytest.fixture
def on_windows(project):
    def run(source, *arguments, status=0):
        process = project.start_python("-c", AS_WINDOWS + source, *arguments)
        assert process.wait() == status, process.output
        assert "Traceback" not in process.output
        return process.output

    return run


@pytest.fixture
def cli(on_windows):
    source = "from conqueue.cli.main import main; main()"
    return lambda *arguments, status=0: on_windows(source, *arguments, status=status)


def test_a_producer_adds_and_waits(project, on_windows):
    project.start_worker({"jobs": echo})
    on_windows("""
from conqueue import Conqueue
app = Conqueue()
assert app.client().add_task("jobs", 1, delay=0.2).result(timeout=15) == 1

async def main():
    task = await app.async_client().add_task("jobs", 2, delay=0.2)
    return await task.result(timeout=15)

assert asyncio.run(main()) == 2
""")


def test_the_store_in_memory_works(on_windows):
    on_windows("""
import contextlib
from conqueue import Conqueue, testing
with testing.in_memory(Conqueue()) as app:
    task = app.client().add_task("jobs", 1)
    with contextlib.suppress(TimeoutError):
        task.result(timeout=0.2)
    assert task.status() == "queued"
""")


def test_the_producers_commands_work(cli, client):
    task = client.add_task("jobs", 1)
    cli("add", "jobs", '{"page": 2}')
    assert json.loads(cli("info", "--json"))["queues"][0]["queued"] == 2
    for words in ("info", "list jobs", f"show {task.id}", "pause jobs", "schedules", "--help"):
        cli(*words.split())
    cli("cancel", task.id)
    assert task.status() == "cancelled"


def test_whatever_runs_tasks_says_what_it_needs(on_windows, cli):
    output = on_windows("""
from conqueue import ConfigError, Conqueue, testing
with testing.in_memory(Conqueue()) as app:
    worker = app.worker()
    worker.register_task("jobs", print)
    for start in (worker.listen_tasks, lambda: testing.drain(app)):
        try:
            start()
        except ConfigError as error:
            print(error)
""")
    output += cli("worker", "--module", "json", status=1) + cli("dev", "--module", "json", status=1)
    assert output.count("needs Linux or macOS") == 4
