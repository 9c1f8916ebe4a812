"""Many tasks at once in a child: the same promises in each pool."""

import os
import signal

import pytest

from conqueue import TaskFailed
from tests.acceptance import pooled
from tests.acceptance.actions import attempt_number, hold
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays, wait_until


@pytest.fixture(params=["asyncio", "threads", "gevent"])
def pool(request, project):
    project.configure(CONCURRENCY=100, POOLSIZE_PER_WORKER=1)
    project.configure(POOL="gevent" if request.param == "gevent" else "threads")
    return request.param


@pytest.fixture
def handlers(pool):
    return {"jobs": pooled.coroutine if pool == "asyncio" else pooled.plain}


def many(count, action):
    return [[f"task-{number}", action] for number in range(count)]


def all_succeed_with_no_error(tasks):
    assert [task.result(timeout=60) for task in tasks] == [task.id for task in tasks]
    assert [task.info().errors for task in tasks] == [[]] * len(tasks)


def test_a_child_fills_its_slots_and_hoards_nothing(project, client, ledger, handlers):
    tasks = client.add_tasks("jobs", many(130, "hold"))
    project.start_worker(handlers)
    ledger.wait_for("start", count=100)
    assert_stays(lambda: len(client.queue("jobs")) == 30, seconds=0.3)
    ledger.open_gate("all")
    all_succeed_with_no_error(tasks)


def test_system_exit_is_an_ordinary_failure(project, client, handlers):
    failing, fine = client.add_tasks("jobs", [["failing", "exit"], ["fine", 0.1]])
    project.drain(handlers, options={"retries": 0})
    assert (str(failing.info().errors[0]), fine.result()) == ("SystemExit: 3", fine.id)


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_one_task_is_stopped_and_the_others_run_once(
    project, client, ledger, pool, handlers, ending
):
    timeout = 1 if ending == "timeout" else None
    victim = client.add_task("jobs", ["victim", 60.0], timeout=timeout, retries=0)
    others = client.add_tasks("jobs", many(20, "hold"))
    worker = project.start_worker(handlers)
    pid = ledger.wait_for("start", count=21).pid
    if ending == "cancel":
        victim.cancel()
    if pool == "threads":
        worker.wait_for_output("cannot be stopped")
    else:
        ledger.wait_for("left", "victim")
    ledger.open_gate("all")
    with pytest.raises(TaskFailed, match="TaskTimeout" if timeout else "cancelled"):
        victim.result(timeout=20)
    all_succeed_with_no_error([*others, client.add_task("jobs", ["next", 0.0])])
    assert set(ledger.counts("start").values()) == {1}
    assert (ledger.entries("start", "next")[0].pid != pid) == (pool == "threads")


@pytest.mark.parametrize("action", ["block", "keep the GIL"])
def test_a_task_that_blocks_past_its_timeout_costs_the_others_no_retry(
    project, client, ledger, handlers, action
):
    # Where all are stuck, each halving of the suspects takes a timeout.
    others = client.add_tasks("jobs", many(7, 0.0) if action == "keep the GIL" else many(99, 0.3))
    blocker = client.add_task("jobs", ["blocker", action])
    project.start_worker(handlers, options={"timeout": 1.5, "retries": 0}, CRASH_RETRIES=0)
    with pytest.raises(TaskFailed, match="TaskTimeout"):
        blocker.result(timeout=60)
    all_succeed_with_no_error(others)


def test_of_100_running_tasks_only_the_one_that_segfaults_fails(project, client, handlers):
    tasks = client.add_tasks("jobs", [*many(99, 0.02), ["poison", "segfault"]])
    project.start_worker(handlers, CRASH_RETRIES=1)
    with pytest.raises(TaskFailed, match="SIGSEGV"):
        tasks.pop().result(timeout=60)
    all_succeed_with_no_error(tasks)


def test_tasks_of_a_killed_worker_run_together_again(project, client, ledger, handlers):
    project.configure(LEASE_SECONDS=2)
    tasks = client.add_tasks("jobs", many(50, "hold"))
    worker = project.start_worker(handlers)
    ledger.wait_for("start", count=50)
    worker.kill_all()
    project.start_worker(handlers)
    ledger.wait_for("start", count=100)
    ledger.open_gate("all")
    all_succeed_with_no_error(tasks)


def test_a_stop_waits_for_the_grace_period_and_then_hands_back(project, client, ledger, handlers):
    brief, endless = client.add_tasks("jobs", [["brief", "hold"], ["endless", 60.0]])
    worker = project.start_worker(handlers, SHUTDOWN_GRACE=2)
    ledger.wait_for("start", count=2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    ledger.open_gate("all")
    assert worker.wait() == 0
    assert (brief.status(), endless.status(), endless.info().attempts) == ("succeeded", "queued", 0)


def test_one_worker_mixes_plain_and_async_handlers(project, client, ledger, pool):
    tasks = [client.add_task(queue, [queue, "hold"]) for queue in ("plain", "async")]
    project.start_worker({"plain": pooled.plain, "async": pooled.coroutine})
    wait_until(lambda: len(ledger.entries("start")) == 2)
    ledger.open_gate("all")
    all_succeed_with_no_error(tasks)


def test_gevent_patches_before_the_script_runs(project, client):
    task = client.add_task("jobs", None)
    source = """
        from gevent.monkey import is_module_patched
        patched = is_module_patched("socket")
        worker = Conqueue(Configuration).worker()
        worker.register_task("jobs", lambda _: patched)
        worker.listen_tasks(burst=True)
    """
    assert project.start_script(source, POOL="gevent", CONCURRENCY=2).wait() == 0
    assert task.result() is True


@pytest.mark.parametrize("reason", ["worn out", "suspect"])
def test_a_long_task_does_not_stall_a_child_that_needs_replacing(project, client, ledger, reason):
    cap = 10 if reason == "worn out" else None
    project.configure(CONCURRENCY=20, POOLSIZE_PER_WORKER=1, MAX_TASKS_PER_CHILD=cap)
    if reason == "suspect":
        client.add_task("crashy", step(crash_then_stop_the_worker, "suspect"))
        project.start_worker(["crashy"], CONCURRENCY=1).wait()
        client.queue("crashy").pause()
    long = client.add_task("jobs", step(hold, "long"))
    project.start_worker(["crashy", "jobs"])
    ledger.wait_for("holding")
    client.queue("crashy").resume()
    assert [task.result(timeout=20) for task in client.add_tasks("jobs", fast(50))] == fast(50)
    ledger.wait_for("end", count=50 + (reason == "suspect"))
    assert (long.status(), len(ledger.entries("start", "long"))) == ("running", 1)


def crash_then_stop_the_worker(name):
    if attempt_number(name) == 1:
        os.kill(os.getppid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGKILL)
