"""TERM and Ctrl-C."""

from signal import SIGINT, SIGTERM

import pytest

from tests.acceptance.actions import hold, hold_first_attempt, swallow_everything
from tests.support.process import Process
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays

STOPPING = r"(?i)stopping"


@pytest.mark.parametrize("number", [SIGTERM, SIGINT], ids=["TERM", "INT"])
@pytest.mark.parametrize("send", [Process.signal, Process.signal_group, Process.signal_all])
def test_running_tasks_finish_and_nothing_new_starts(project, client, ledger, send, number):
    running = client.add_tasks("jobs", [step(hold, "one"), step(hold, "two")])
    worker = project.start_worker()
    ledger.wait_for("holding", count=2)
    client.add_tasks("jobs", fast(10))
    send(worker, number)
    worker.wait_for_output(STOPPING)
    ledger.open_gate("one")
    assert running[0].result(timeout=20) == "one"
    ledger.open_gate("two")
    assert worker.wait() == 0
    assert running[1].result(timeout=0) == "two"
    assert ledger.counts("start") == {"one": 1, "two": 1}
    assert len(client.queue("jobs")) == 10
    assert not worker.family()
    assert "Traceback" not in worker.output


@pytest.mark.not_on_a_cluster("on a Cluster, order holds within a shard")
def test_past_the_grace_period_tasks_return_to_the_front_at_no_cost(project, client, ledger):
    project.configure(POOLSIZE_PER_WORKER=1, RETRY_BEHAVIOUR=(False, 0), CRASH_RETRIES=0)
    payloads = [*fast(500, "before"), step(hold_first_attempt, "slow"), *fast(500, "after")]
    slow = client.add_tasks("jobs", payloads)[500]
    worker = project.start_worker(SHUTDOWN_GRACE=0.5)
    ledger.wait_for("holding")
    assert worker.stop() == 0
    assert (slow.status(), len(client.queue("jobs"))) == ("queued", 501)
    project.drain()
    assert slow.result(timeout=0) == "attempt 2"
    assert ledger.names("start") == [*fast(500, "before"), "slow", "slow", *fast(500, "after")]


def test_a_second_ctrl_c_stops_at_once_and_hands_tasks_back(project, client, ledger):
    task = client.add_task("jobs", step(swallow_everything, "stubborn"))
    worker = project.start_worker(SHUTDOWN_GRACE=600, CRASH_RETRIES=0)
    ledger.wait_for("helper")
    worker.signal_group(SIGINT)
    worker.wait_for_output(STOPPING)
    assert_stays(lambda: task.status() == "running", seconds=0.3)
    worker.signal_group(SIGINT)
    worker.wait(timeout=5)
    assert (task.status(), list(task.info().errors)) == ("queued", [])
    assert not worker.family()


def test_a_stop_at_full_speed_loses_and_repeats_nothing(project, client, ledger):
    client.add_tasks("jobs", fast(10_000))
    worker = project.start_worker()
    ledger.wait_for("end", count=500)
    assert worker.stop() == 0
    project.drain()
    assert ledger.counts("start") == dict.fromkeys(fast(10_000), 1)


@pytest.mark.parametrize("number", [SIGTERM, SIGINT], ids=["TERM", "INT"])
def test_a_worker_without_children_stops_gracefully_too(project, client, ledger, number):
    running, waiting = client.add_tasks("jobs", [step(hold, "running"), "waiting"])
    worker = project.start_worker(USE_MULTI_PROCESSING=False)
    ledger.wait_for("holding")
    worker.signal(number)
    worker.wait_for_output(STOPPING)
    ledger.open_gate("running")
    assert worker.wait() == 0
    assert (running.status(), waiting.status()) == ("succeeded", "queued")


def test_a_second_ctrl_c_stops_a_worker_without_children(project, client, ledger):
    task = client.add_task("jobs", step(hold, "running"))
    worker = project.start_worker(USE_MULTI_PROCESSING=False, SHUTDOWN_GRACE=600)
    ledger.wait_for("holding")
    worker.signal(SIGINT)
    worker.wait_for_output(STOPPING)
    assert_stays(lambda: task.status() == "running", seconds=0.3)
    worker.signal(SIGINT)
    worker.wait(timeout=5)
    assert (task.status(), list(task.info().errors)) == ("queued", [])


@pytest.mark.parametrize("in_children", [True, False])
def test_a_worker_stops_while_redis_is_down(project, client, redis_server, in_children):
    worker = project.start_worker(USE_MULTI_PROCESSING=in_children)
    client.add_task("jobs", "first").result(timeout=20)
    redis_server.stop()
    assert worker.stop() == 0
    assert not worker.family()


def test_a_worker_signs_off_although_its_connections_are_dropped(project, client, ledger, proxy):
    task = client.add_task("jobs", step(hold, "running"))
    settings = {"REDIS_URL": proxy.url, "SHUTDOWN_GRACE": 0, "LEASE_SECONDS": 600}
    worker = project.start_worker(POOLSIZE_PER_WORKER=1, **settings)
    ledger.wait_for("holding")
    proxy.drop_connections(and_the_next=12)
    assert worker.stop() == 0
    assert (task.status(), client.workers()) == ("queued", [])


@pytest.mark.parametrize("has_pool", [True, False])
def test_a_worker_stops_cleanly_from_the_moment_that_it_turns_to_its_store(project, has_pool):
    term_at_the_first_beat = """
        import os, signal, threading
        def start(thread, start=threading.Thread.start):
            start(thread)
            if thread.name == "conqueue-heartbeat":
                os.kill(os.getpid(), signal.SIGTERM)
        threading.Thread.start = start
    """
    worker = project.start_worker(before=term_at_the_first_beat, USE_MULTI_PROCESSING=has_pool)
    assert worker.wait() == 0
    assert "Worker stopped" in worker.output
