"""Limits that hold across workers."""

from itertools import accumulate

import pytest

from tests.acceptance import pooled
from tests.acceptance.actions import die_at_first, echo, fail_at_first, hold, hold_first_attempt
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays, wait_until

HANDLERS = {"jobs": pooled.plain}


def most_at_once(ledger):
    steps = [(e.at, 1) for e in ledger.entries("start")] + [
        (e.at, -1) for e in ledger.entries("end")
    ]
    return max(accumulate(change for _, change in sorted(steps)))


def test_by_order_the_second_queue_waits_and_its_age_shows(project, client, ledger):
    client.add_tasks("first", [step(hold, "held"), "next"])
    second = client.add_task("second", "second")
    project.start_worker(["first", "second"], POOLSIZE_PER_WORKER=1)
    wait_until(lambda: client.queue("second").stats().oldest_wait_seconds > 0.5)
    ledger.open_gate("held")
    second.result(timeout=20)
    assert ledger.names("start")[-1] == "second"


def test_with_weights_of_3_to_1_the_second_queue_gets_a_quarter(project, client, ledger):
    for queue in ("first", "second"):
        client.add_tasks(queue, fast(3000, queue))
    project.drain(["first", "second"], QUEUES={"first": {"weight": 3}}, POOLSIZE_PER_WORKER=1)
    assert 450 <= sum(name.startswith("second") for name in ledger.names("start")[:2000]) <= 550


@pytest.mark.parametrize("concurrency", [1, 10])
@pytest.mark.parametrize("limit", ["max_running", "max_running_per_key"])
def test_a_running_limit_is_reached_and_never_exceeded(project, client, ledger, limit, concurrency):
    project.configure(QUEUES={"jobs": {limit: 3}}, CONCURRENCY=concurrency)
    held = client.add_tasks("jobs", [[name, "hold"] for name in fast(4, "held")], key="k")
    quick = client.add_tasks("jobs", [[name, 0.002] for name in fast(150)], key="k")
    for _ in range(2):
        project.start_worker(HANDLERS)
    ledger.wait_for("start", count=3)
    assert_stays(lambda: len(ledger.entries("start")) == 3, seconds=0.7)
    assert held[3].info().waiting_for == f"the {limit} limit"
    ledger.open_gate("all")
    assert [task.result(timeout=30) for task in quick] == [task.id for task in quick]
    assert most_at_once(ledger) == 3


@pytest.mark.parametrize("limit", ["rate", "rate_per_key"])
def test_a_rate_is_never_exceeded_in_any_window(project, client, limit):
    project.configure(QUEUES={"jobs": {limit: "10/300ms"}})
    tasks = client.add_tasks("jobs", range(60), key="k")
    workers = [project.start_worker({"jobs": echo}, burst=True) for _ in range(2)]
    assert [worker.wait(timeout=30) for worker in workers] == [0, 0]
    starts = sorted(task.info().started_at.timestamp() for task in tasks)
    assert min(late - early for early, late in zip(starts, starts[10:], strict=False)) >= 0.3
    assert {task.info().attempts for task in tasks} == {1}


def test_a_task_that_waits_for_a_limit_causes_no_polling(project, client, redis_connection):
    project.configure(QUEUES={"jobs": {"rate": "1/h"}, "keyed": {"rate_per_key": "1/h"}})
    firsts = [client.add_tasks(queue, range(5), key="k")[0] for queue in ("jobs", "keyed")]
    project.start_worker({"jobs": echo, "keyed": echo})
    assert [task.result(timeout=20) for task in firsts] == [0, 0]

    def calls():
        return sum(map(int, redis_connection.hvals("conqueue#last-calls")))

    before = calls()
    assert_stays(lambda: calls() < before + 12, seconds=2)


@pytest.mark.parametrize("limit", ["max_running", "max_running_per_key"])
def test_slots_of_a_dead_worker_come_back_with_its_lease(project, client, ledger, limit):
    project.configure(QUEUES={"jobs": {limit: 2}}, LEASE_SECONDS=2)
    tasks = client.add_tasks("jobs", [step(hold_first_attempt, name) for name in "ab"], key="k")
    worker = project.start_worker()
    ledger.wait_for("holding", count=2)
    worker.kill_all()
    project.start_worker()
    assert [task.result(timeout=20) for task in tasks] == ["attempt 2"] * 2


def test_a_key_with_100000_blocked_tasks_does_not_delay_another(project, client, ledger):
    project.configure(QUEUES={"jobs": {"max_running_per_key": 1}})
    client.add_tasks("jobs", [step(hold, "big"), *fast(100_000)], key="big")
    project.start_worker()
    ledger.wait_for("holding")
    assert client.add_task("jobs", "small", key="small").result(timeout=2) == "small"


@pytest.mark.parametrize(
    "first",
    [step(fail_at_first, "first", times=2), step(die_at_first, "first")],
    ids=["fails", "crashes"],
)
def test_later_tasks_of_an_ordered_key_wait_for_the_first(project, client, ledger, first):
    project.configure(QUEUES={"jobs": {"ordered": True}}, RETRY_BACKOFF=(0.2, 0.2))
    tasks = client.add_tasks("jobs", [first, *fast(50)], key="account")
    project.start_worker()
    tasks[-1].result(timeout=20)
    assert ledger.names("end") == ["first", *fast(50)]
    assert ledger.names("start")[-50:] == fast(50)
