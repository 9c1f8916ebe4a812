"""What a worker prints."""

import os
import re
import signal

import pytest

from tests.acceptance import actions
from tests.acceptance.actions import fail, say, say_and_hold
from tests.support.steps import fast, step

LOG_TO_A_FILE = """
import logging
logging.basicConfig(filename="worker.log", level="{level}", format="%(levelname)s %(message)s")
"""

# It sleeps with the locks held. A thread that never slept could keep the GIL from all the others.
LOG_CONSTANTLY_IN_A_THREAD = """
import io, logging, os, threading, time

class SlowDisk(io.FileIO):
    def write(self, data):
        time.sleep(0.0005)
        return super().write(data)

logging.basicConfig(stream=io.TextIOWrapper(io.BufferedWriter(SlowDisk(os.devnull, "w"))))

def chatter():
    while True:
        logging.warning("chatter")

threading.Thread(target=chatter, daemon=True).start()
"""


def test_with_no_set_up_it_logs_its_start_failures_and_stop(project, client, redis_server):
    good, bad = client.add_tasks("feeds", ["good", step(fail, "bad", message="no such feed")])
    worker = project.start_worker(["feeds", "mail"], POOLSIZE_PER_WORKER=3, RETRY_BACKOFF=(99, 99))
    good.result(timeout=20)
    worker.wait_for_output("ValueError: no such feed")
    assert worker.stop() == 0
    lines = worker.output.splitlines()
    for part in ("feeds", "mail", r"\b3 ", redis_server.address):
        assert re.search(part, lines[0])
    assert worker.output.count("Traceback (most recent call last)") == 1
    assert bad.id in worker.output
    assert good.id not in worker.output
    assert "stop" in lines[-1].lower()


def test_the_password_is_in_no_log(project, redis_server):
    redis_server.connection.config_set("requirepass", "secret")
    project.configure(REDIS_URL=f"redis://:secret@{redis_server.address}")
    worker = project.start_worker()
    project.client().add_task("jobs", "first").result(timeout=20)
    redis_server.stop()
    worker.wait_for_output(r"(?i)refused|closed|reset")
    assert "secret" not in worker.output


@pytest.mark.parametrize("start_method", ["fork", "fresh"])
def test_the_scripts_own_logging_gets_each_line_once(project, client, start_method):
    tasks = client.add_tasks("jobs", [step(say, name) for name in fast(20)])
    worker = project.drain(before=LOG_TO_A_FILE.format(level="DEBUG"), START_METHOD=start_method)
    lines = (project.folder / "worker.log").read_text().splitlines()
    for name, task in zip(fast(20), tasks, strict=True):
        assert lines.count(f"WARNING logged by {name}") == 1
        assert {line.split()[0] for line in lines if task.id in line} == {"DEBUG"}
    assert sorted(worker.output.splitlines()) == sorted(f"printed by {name}" for name in fast(20))


@pytest.mark.parametrize(
    "settings",
    [{"START_METHOD": "fork"}, {"START_METHOD": "fresh"}, {"USE_MULTI_PROCESSING": False}],
    ids=["fork", "fresh", "no children"],
)
def test_prints_and_logs_reach_a_pipe_while_the_task_runs(project, client, settings):
    task = client.add_task("jobs", step(say_and_hold, "held"))
    worker = project.start_worker(**settings)
    worker.wait_for_output("printed by held")
    worker.wait_for_output("logged by held")
    assert task.status() == "running"


def test_children_do_not_repeat_what_the_script_printed(project):
    worker = project.drain(before="print('printed before the fork')", START_METHOD="fork")
    assert worker.output.count("printed before the fork") == 1


def test_a_child_killed_while_logging_harms_no_other_lines(project, client, ledger):
    worker = project.start_worker(CRASH_RETRIES=0)
    steady = client.add_task("jobs", step(actions.log_lines, "steady", count=200, width=10_000))
    ledger.wait_for("holding")
    for name in fast(5, "victim"):
        # Lines longer than a pipe's buffer, so that the kill falls within one.
        client.add_task("jobs", step(actions.log_until_killed, name, width=100_000))
        os.kill(ledger.wait_for("logging", name).pid, signal.SIGKILL)
    ledger.open_gate("steady")
    steady.result(timeout=20)
    assert worker.stop() == 0
    numbers = re.findall(r"(?m)<steady (\d+) x{10000}>$", worker.output)
    assert numbers == [str(number) for number in range(200)]
    victims_lines = [line for line in worker.output.splitlines() if "<victim" in line]
    assert victims_lines
    assert all(line.endswith("x" * 100_000 + ">") for line in victims_lines)


def test_the_last_line_before_a_segfault_arrives(project, client):
    client.add_tasks("jobs", [step(actions.log_and_segfault, name) for name in fast(5)])
    worker = project.drain(CRASH_RETRIES=0)
    assert sorted(re.findall(r"last words of (\S+)", worker.output)) == fast(5)
    assert "SIGSEGV" in worker.output


@pytest.mark.not_on_a_cluster("it is about forks, and each child would greet 16 shards")
@pytest.mark.not_on_sqlite("It is about logging's locks. tests/sqlite forks with the file open.")
def test_no_child_hangs_on_a_lock_that_a_logging_thread_held(project, client, ledger):
    client.add_tasks("jobs", [step(say, name) for name in fast(1000)])
    before = LOG_CONSTANTLY_IN_A_THREAD + "import tests.acceptance.actions"
    project.drain(before=before, MAX_TASKS_PER_CHILD=1, START_METHOD="fork", timeout=110)
    assert ledger.counts("end") == dict.fromkeys(fast(1000), 1)
    # Not all 1,000, because the system may use a process id again.
    assert len({entry.pid for entry in ledger.entries("end")}) > 900
