"""Payloads in, results out."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest

from conqueue.lib.exceptions import ConqueueError, PayloadError, QueueNameError, TaskNotFound
from tests.acceptance.actions import echo, fail, hold, return_a_set, return_text
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays, wait_until


def test_what_goes_in_comes_out_equal(project, client):
    payloads = [
        *[None, True, False, 0, 1.0, 0.1 + 0.2, -(10**40), 2**53 + 1, "", [], {}],
        "Grüße, 世界 🎉 \x00\r\n\x1b",
        {"data": {"nested": [[], {}, None]}, "id": "mine", "type": "os.system"},
        "x" * 1_000_000,
    ]
    tasks = client.add_tasks("очередь/a:b.c_d-1", payloads)
    project.drain({"очередь/a:b.c_d-1": echo})
    assert [repr(task.result(timeout=5)) for task in tasks] == [repr(p) for p in payloads]
    assert len({task.id for task in tasks}) == len(payloads)


@pytest.mark.parametrize("value", [float("nan"), {1: "one"}, datetime.datetime(2030, 1, 1)])
def test_one_bad_payload_is_named_and_nothing_is_added(client, value):
    with pytest.raises(PayloadError, match="price"):
        client.add_tasks("jobs", [*fast(5000), {"price": value}])
    assert len(client.queue("jobs")) == 0


@pytest.mark.parametrize("name", ["", "two words", "jobs:failed", "a{b}", "a#b", "jobs\n"])
def test_a_bad_queue_name_is_refused(client, name):
    with pytest.raises(QueueNameError):
        client.add_task(name, None)


def test_another_client_follows_a_task_by_its_id(project, client, ledger):
    task = project.client().get_task(client.add_task("jobs", step(hold, "held")).id)
    assert task.status() == "queued"
    project.start_worker()
    wait_until(lambda: task.status() == "running")
    assert task.info().worker
    ledger.open_gate("held")
    assert task.result() == "held"
    assert (task.status(), task.info().attempts) == ("succeeded", 1)


def test_an_unknown_id_is_not_found(client):
    with pytest.raises(TaskNotFound, match="no-such-id"):
        client.get_task("no-such-id")


def test_a_result_timeout_names_the_attempt_and_the_last_error(project, client):
    task = client.add_task("jobs", step(fail, "doomed", message="no such feed"))
    project.drain(RETRY_BACKOFF=(600, 600))
    with pytest.raises(TimeoutError, match=r"scheduled.*attempt 1\b.*ValueError: no such feed"):
        task.result(timeout=0.2)


def test_a_result_is_kept_for_its_time_and_no_longer(project, client):
    task = client.add_task("jobs", "brief")
    project.start_worker(RESULT_TTL=3)
    assert task.result(timeout=20) == "brief"
    assert_stays(lambda: is_known(client, task), seconds=1.5)
    wait_until(lambda: not is_known(client, task), timeout=5)


def test_result_raises_at_once_if_nothing_will_be_stored(project):
    task = project.client(RESULT_TTL=0).add_task("jobs", "forgotten")
    with pytest.raises(ConqueueError, match=r"(?i)result_ttl"):
        task.result(timeout=10)


def test_waiting_ends_if_the_handler_keeps_no_result(project, client, ledger):
    task = client.add_task("jobs", "forgotten")
    project.start_worker(options={"result_ttl": 0})
    with pytest.raises(ConqueueError):
        task.result(timeout=20)
    assert ledger.names("end") == ["forgotten"]


def test_a_result_that_cannot_be_stored_neither_fails_nor_repeats(project, client, ledger):
    tasks = client.add_tasks(
        "jobs", [step(return_a_set, "set"), step(return_text, "large", size=20_000)]
    )
    project.drain(MAX_PAYLOAD_BYTES=10_000, RETRY_BACKOFF=(0, 0))
    for task in tasks:
        assert task.status() == "succeeded"
        with pytest.raises(PayloadError):
            task.result(timeout=5)
    assert ledger.counts("start") == {"set": 1, "large": 1}


def test_a_large_result_amid_small_ones_arrives(project, client, ledger):
    large = step(return_text, "large", size=5_000_000)
    tasks = client.add_tasks("jobs", [*fast(500, "before"), large, *fast(500, "after")])
    project.drain()
    assert len(tasks[500].result(timeout=5)) == 5_000_000
    assert {task.status() for task in tasks} == {"succeeded"}
    assert set(ledger.counts("start").values()) == {1}


def test_threads_share_a_client(project, client):
    project.start_worker()
    with ThreadPoolExecutor(20) as threads:
        results = threads.map(lambda n: client.add_task("jobs", n).result(timeout=20), fast(400))
        assert list(results) == fast(400)


def test_waiting_threads_share_one_connection(project, client, redis_connection):
    tasks = client.add_tasks("jobs", fast(150))
    with ThreadPoolExecutor(150) as threads:
        waits = [threads.submit(task.result, timeout=30) for task in tasks]
        wait_until(lambda: all(wait.running() for wait in waits))
        connections = redis_connection.client_list()
        project.start_worker()
        assert [wait.result() for wait in waits] == fast(150)
    assert sum(bool({"b", "P"} & set(entry["flags"])) for entry in connections) <= 1
    assert len(connections) < 30


def is_known(client, task):
    try:
        client.get_task(task.id)
    except TaskNotFound:
        return False
    return True
