"""One bad task costs the others little."""

import asyncio
import ctypes
import os
import signal
import sys
import time

import pytest

from conqueue import TaskCancelled, TaskFailed
from tests.acceptance import pooled
from tests.acceptance.actions import fail, hold, kill_the_worker, sleep
from tests.support import steps
from tests.support.ledger import Ledger
from tests.support.process import is_alive
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays, wait_until

single = pytest.mark.not_on_a_cluster("it is about the worker's own processes")
WAYS = {
    "serial": {},
    "with a timeout": {"TASK_TIMEOUT": 60},
    "threads": {"CONCURRENCY": 5},
    "asyncio": {"CONCURRENCY": 5},
    "gevent": {"CONCURRENCY": 5, "POOL": "gevent"},
    "no pool": {"USE_MULTI_PROCESSING": False},
}


async def run_on_the_loop(data):
    return steps.run(data)


@pytest.fixture(params=WAYS)
def handlers(request, project):
    project.configure(POOLSIZE_PER_WORKER=1, **WAYS[request.param])
    return {"jobs": run_on_the_loop if request.param == "asyncio" else steps.run}


async def wait_or_crash(name):
    Ledger().note("start", name)
    if name == "bad":
        ctypes.string_at(0)
    while name.startswith("held") and not Ledger().gate_is_open("all"):
        await asyncio.sleep(0.1)


def test_a_crasher_is_found_by_halves_while_all_else_goes_on(project, client, ledger):
    project.configure(CONCURRENCY=40, POOLSIZE_PER_WORKER=1, CRASH_RETRIES=1)
    *held, bad = client.add_tasks("jobs", [*fast(15, "held"), "bad"])
    project.start_worker({"jobs": wait_or_crash, "other": wait_or_crash})
    ledger.wait_for("start", "bad", count=3)
    # The suspects that are held have every examiner, or soon will.
    for queue in ("jobs", "other"):
        assert client.add_task(queue, "fresh").result(timeout=20) is None
    ledger.open_gate("all")
    with pytest.raises(TaskFailed, match="SIGSEGV"):
        bad.result(timeout=60)
    assert [(task.result(timeout=20), task.info().errors) for task in held] == [(None, [])] * 15
    assert ledger.counts("start")["bad"] <= 2 + 4 + 1


@pytest.mark.parametrize("concurrency", [1, 20])
def test_everything_runs_again_at_once_after_two_killed_workers(
    project, client, ledger, concurrency
):
    project.configure(CONCURRENCY=concurrency, POOLSIZE_PER_WORKER=3, LEASE_SECONDS=2)
    tasks = client.add_tasks("jobs", [[name, "hold"] for name in fast(3 * concurrency)])
    for life in (1, 2, 3):
        worker = project.start_worker({"jobs": pooled.coroutine})
        ledger.wait_for("start", count=life * len(tasks))
        if life < 3:
            worker.kill_all()
    ledger.open_gate("all")
    assert [(t.result(timeout=20), t.info().errors) for t in tasks] == [(t.id, []) for t in tasks]


@pytest.mark.timeout(200)
def test_long_tasks_beside_one_that_kills_whole_workers_are_not_charged(project, client, ledger):
    project.configure(POOLSIZE_PER_WORKER=3, LEASE_SECONDS=2, CRASH_RETRIES=0)
    project.start_worker(["other"], POOLSIZE_PER_WORKER=1)  # it reaps with no pause
    long = [client.add_task("jobs", step(sleep, name, seconds=2)) for name in fast(2)]
    killer = client.add_task("jobs", step(kill_after_a_moment, "killer"))
    worker = project.start_worker()

    def all_have_ended():
        nonlocal worker
        worker = worker if worker.is_running() else project.start_worker()
        return all(task.status() in ("succeeded", "failed") for task in (*long, killer))

    wait_until(all_have_ended, timeout=150)
    assert [task.info().errors for task in long] == [[], []]
    assert "died or lost its lease" in killer.info().errors[-1].message


def kill_after_a_moment(name):
    time.sleep(0.5)
    kill_the_worker(name)


def test_a_hung_thread_lets_a_long_task_finish_and_says_why_it_waits(project, client, ledger):
    project.configure(CONCURRENCY=5, POOLSIZE_PER_WORKER=1, SHUTDOWN_GRACE=0.1)
    hung = client.add_task("jobs", step(hold, "hung"), timeout=0.5, retries=0)
    long = client.add_task("jobs", step(hold, "long"))
    project.start_worker()
    wait_until(lambda: "other tasks to end" in (hung.info().waiting_for or ""))
    assert client.add_task("jobs", "next").result(timeout=20) == "next"
    assert_stays(lambda: ledger.counts("start")["long"] == 1, seconds=1)
    ledger.open_gate("long")
    with pytest.raises(TaskFailed, match="TaskTimeout"):
        hung.result(timeout=20)
    assert (long.result(), set(ledger.counts("start").values())) == ("long", {1})


@single
def test_hung_threads_neither_pile_up_children_nor_stall_the_worker(project, client, ledger):
    worker = project.start_worker(CONCURRENCY=20, POOLSIZE_PER_WORKER=1)
    for name in fast(4):
        client.add_task("jobs", step(hold, f"long {name}"))
        hung = client.add_task("jobs", step(hold, name), timeout=0.2)
        wait_until(lambda hung=hung: hung.info().waiting_for)
        assert client.add_task("jobs", f"after {name}").result(timeout=20)
    assert len(worker.children()) == 2


def fork(name, then):
    if (pid := os.fork()) == 0:
        return {"returns": lambda: None, "raises": lambda: 1 / 0, "exits": lambda: sys.exit(7)}[
            then
        ]()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def fork_and_note(data):
    Ledger().note("start", str(data))
    return fork("", data) if isinstance(data, str) else data


async def fork_on_the_loop(data):
    return fork_and_note(data)


@single
def test_a_forked_copy_ends_when_it_leaves_the_handler(project, client, ledger, handlers):
    handler = fork_on_the_loop if handlers["jobs"] is run_on_the_loop else fork_and_note
    worker = project.start_worker({"jobs": handler})
    for then, status in (("returns", 0), ("raises", 1), ("exits", 7)):
        assert client.add_task("jobs", then).result(timeout=20) == status
    assert [task.result(timeout=20) for task in client.add_tasks("jobs", range(50))] == [*range(50)]
    assert set(ledger.counts("start").values()) == {1} and len(worker.family()) <= 2


def cancel_itself(name):
    raise TaskCancelled


def test_a_handler_that_raises_task_cancelled_is_cancelled(project, client, ledger, handlers):
    task = client.add_task("jobs", step(cancel_itself, "quitter"))
    project.drain(handlers)
    assert (task.status(), task.info().attempts, ledger.names("start")) == (
        "cancelled",
        1,
        ["quitter"],
    )


def close_everything(name, then=None):
    os.closerange(3, 4096)
    if then:
        hold(name)
    return "x" * 2_000_000  # too large for the journal


@single
@pytest.mark.parametrize("concurrency", [1, 5])
def test_a_child_whose_handler_closes_its_descriptors_is_replaced(
    project, client, ledger, concurrency
):
    worker = project.start_worker(POOLSIZE_PER_WORKER=1, CONCURRENCY=concurrency)
    assert len(client.add_task("jobs", step(close_everything, "closer")).result(timeout=20)) > 1
    assert client.add_task("jobs", "next").result(timeout=20) == "next"
    first, second = ledger.entries("start")
    worker.wait_for_output("closed descriptors")
    assert first.pid != second.pid


@single
def test_a_coroutine_that_closes_its_loops_descriptors_still_succeeds(project, client):
    project.start_worker({"jobs": run_on_the_loop})
    task = client.add_task("jobs", step(close_everything, "closer"))
    assert (len(task.result(timeout=20)), task.info().errors) == (2_000_000, [])


@single
def test_a_worker_with_no_pool_says_why_it_cannot_go_on_with_no_descriptors(project, client):
    client.add_task("jobs", step(close_everything, "closer"))
    worker = project.start_worker(USE_MULTI_PROCESSING=False)
    assert (worker.wait(), "has no child to replace" in worker.output) == (1, True)


@single
def test_a_child_with_no_descriptors_still_ends_with_its_supervisor(project, client, ledger):
    worker = project.start_worker()
    client.add_task("jobs", step(close_everything, "closer", then="hold"))
    pid = ledger.wait_for("holding").pid
    worker.wait_for_output("closed descriptors")
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), timeout=5)


HOOKS = """
    import ctypes, os, time
    import conqueue.worker.child.attempt
    conqueue.worker.child.attempt.HOOK_SECONDS = 1
    from tests.acceptance import actions, test_bad_tasks
    from tests.support import steps

    app = Conqueue(Configuration)
    app.on("task_failed")(lambda: {first})
    app.on("task_failed")(lambda task, error: Ledger().note("hook", str(error)))
    worker = app.worker()
    worker.register_task("jobs", {handler}, retries=0)
    worker.listen_tasks()
"""


@single
@pytest.mark.parametrize(
    ("concurrency", "handler"),
    [(1, "steps.run"), (5, "steps.run"), (5, "test_bad_tasks.run_on_the_loop")],
)
def test_a_task_failed_hook_that_hangs_is_given_up(project, client, ledger, concurrency, handler):
    source = HOOKS.format(first="actions.hold('hook')", handler=handler)
    worker = project.start_script(source, CONCURRENCY=concurrency, POOLSIZE_PER_WORKER=1)
    failing = client.add_task("jobs", step(fail, "failing"))
    with pytest.raises(TaskFailed, match="it broke"):
        failing.result(timeout=20)
    assert client.add_task("jobs", "next").result(timeout=20) == "next"
    assert (ledger.names("hook"), ledger.names("start")) == (["it broke"], ["failing", "next"])
    worker.wait_for_output("ran for over 1 s")


@single
def test_a_task_failed_hook_does_not_block_the_event_loop(project, client, ledger):
    source = HOOKS.format(first="actions.hold('hook')", handler="test_bad_tasks.run_on_the_loop")
    project.start_script(source.replace("= 1", "= 600"), CONCURRENCY=5, POOLSIZE_PER_WORKER=1)
    client.add_task("jobs", step(fail, "failing"))
    ledger.wait_for("holding", "hook")
    assert client.add_task("jobs", "next").result(timeout=20) == "next"


@single
@pytest.mark.parametrize(("hook", "concurrency"), [("die", 1), ("deadlock_in_c", 1), ("die", 5)])
def test_a_hook_that_takes_its_process_with_it_does_not_repeat_the_task(
    project, client, ledger, hook, concurrency
):
    source = HOOKS.format(first=f"actions.{hook}('hook')", handler="steps.run")
    project.start_script(source, CONCURRENCY=concurrency)
    with pytest.raises(TaskFailed, match="it broke"):
        client.add_task("jobs", step(fail, "failing")).result(timeout=30)
    assert ledger.names("start") == ["failing"]
