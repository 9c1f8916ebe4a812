"""A status, a count and an order say what really happened."""

import time

import pytest

from conqueue import TaskNotFound
from conqueue.testing.contract.driver import DEATH, payloads
from conqueue.testing.contract.waiting import wait_until

HOUR_MS = 3_600_000


@pytest.mark.parametrize("how", ["interrupt", "child dies", "worker dies"])
def test_a_task_that_has_started_does_not_expire(client, child, other, harness, how):
    tasks = client.add_tasks("jobs", range(2), expires=60)
    batch = child.claim(2)
    if how == "interrupt":
        child.settle(batch, "interrupt")
    else:
        child.replace_child(DEATH) if how == "child dies" else other.reap(child, harness)
    other.catch_up(skip_ms=HOUR_MS)
    assert [(t.status(), bool(t.info().first_started_at)) for t in tasks] == [("queued", True)] * 2


def test_a_task_that_was_only_handed_back_still_expires(client, child):
    task = client.add_task("jobs", 1, expires=60)
    child.settle(child.claim(), "hand_back")
    child.catch_up(skip_ms=HOUR_MS)
    assert task.status() == "expired"


@pytest.mark.parametrize(("verb", "attempts"), [("cancel", 1), ("succeed", 1), ("hand_back", 0)])
def test_a_cancelled_task_keeps_its_attempt(client, child, verb, attempts):
    task = client.add_task("jobs", 1)
    batch = child.claim()
    task.cancel()
    assert (task.status(), task.info().attempts, task.info().worker) == ("cancelled", 1, "worker")
    child.settle(batch, verb, 1000, b"1")
    info = task.info()
    assert (info.status, info.attempts, info.result) == ("cancelled", attempts, None)
    assert bool(info.started_at) == bool(info.worker) == bool(attempts)


@pytest.mark.parametrize("ending", ["cancel", "expire"])
@pytest.mark.parametrize("recorded", [True, False], ids=["by a worker", "by the client alone"])
def test_each_function_has_its_own_result_ttl(app, client, child, harness, ending, recorded):
    ping = app.task(queue="jobs", name="ping", result_ttl=0)(print)
    report = app.task(queue="jobs", name="report", result_ttl=3600)(print)
    if recorded or ending == "expire":
        child.restart(function_ttls_ms=app.registry.result_ttls_ms())
    gone, kept = (function.options(expires=60).enqueue() for function in (ping, report))
    if ending == "cancel":
        gone.cancel(), kept.cancel()
    child.catch_up(skip_ms=HOUR_MS)
    assert harness.kept_for_ms(kept) > HOUR_MS - 60_000
    with pytest.raises(TaskNotFound):
        gone.status()


def drained(child):
    found = []
    while batch := child.claim(1000):
        found += payloads(batch)
        child.succeed(batch)
    return found


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("at_front", [False, True])
def test_an_id_that_is_cancelled_and_added_again_takes_a_new_place(
    client, child, harness, key, at_front
):
    queue = client.queue("jobs")
    client.add_tasks("jobs", range(1001), key=key)
    old = client.add_task("jobs", "old", key=key, task_id="invoice", result_ttl=0)
    client.add_tasks("jobs", range(1001), key=key)
    old.cancel()
    assert len(queue) == 2002
    client.add_task("jobs", "new", key=key, task_id="invoice", at_front=at_front)
    assert (len(queue), list(queue.task_ids()).count("invoice")) == (2003, 1)
    rest = [*range(1001)] * 2
    assert drained(child) == (["new", *rest] if at_front else [*rest, "new"])
    child.leave()
    assert (len(queue), harness.leftovers()) == (0, [])


def test_a_purge_counts_no_task_that_was_cancelled_far_from_both_ends(client, child, harness):
    tasks = client.add_tasks("jobs", range(2500), result_ttl=0)
    assert all(task.cancel() for task in tasks[1200:1210])
    assert client.queue("jobs").purge() == 2490
    child.leave()
    assert harness.leftovers() == []


def test_a_task_in_a_large_batch_reads_as_running_until_it_is_settled(client, child, harness):
    tasks = client.add_tasks("jobs", range(100))
    batch = child.claim(99)
    assert [task.status() for task in tasks[-2:]] == ["running", "queued"]
    wait_until(lambda: time.time() - tasks[0].info().started_at.timestamp() > 0.03)
    child.succeed(batch, only=slice(98))
    assert (tasks[98].status(), client.queue("jobs").stats().running) == ("running", 1)
    child.succeed(batch), child.succeed(child.claim()), child.leave()
    assert harness.leftovers() == []
