"""Only the current claim on a task can record its outcome, and any call may run twice."""

import pytest

from conqueue import TaskFailed, TaskNotFound
from conqueue.store.contract import Details
from conqueue.testing.contract.driver import DEATH, large, payloads, successes
from conqueue.testing.contract.waiting import wait_until


def test_a_task_goes_from_queued_to_running_to_succeeded(client, child, harness):
    task = client.add_task("jobs", {"big": 2**70, "empty": []})
    assert task.status() == "queued"
    batch = child.claim()
    assert payloads(batch) == [{"big": 2**70, "empty": []}]
    assert (task.status(), task.info().worker) == ("running", "worker")
    child.succeed(batch, [2**70])
    info = task.info()
    assert (info.status, info.result, info.data, info.attempts) == ("succeeded", [2**70], None, 1)
    assert info.added_at <= info.started_at <= info.ended_at
    child.leave()
    assert harness.leftovers() == []


def test_each_result_of_many_batches_is_found(client, child):
    tasks = client.add_tasks("jobs", range(600))
    for number in range(6):
        child.succeed(child.claim(100), f"batch {number}")
    assert [task.result() for task in tasks[::50]] == [f"batch {n // 2}" for n in range(12)]


def test_a_result_expires_although_that_of_its_neighbour_lives_on(client, child):
    brief, lasting = client.add_tasks("jobs", [1, 2])
    child.succeed(child.claim(), ttl_ms=1)
    child.succeed(child.claim(), "kept")
    wait_until(lambda: is_gone(brief))
    assert lasting.result() == "kept"


def test_an_add_that_is_sent_again_adds_nothing_even_after_the_task_ran(client, child, harness):
    with harness.resending(meanwhile=lambda: child.succeed(child.claim(), ttl_ms=0)):
        client.add_task("jobs", 1)
    assert child.claim() is None


def test_a_claim_whose_reply_was_lost_comes_back_in_order_and_uncharged(client, child, harness):
    client.add_tasks("jobs", range(5))
    with harness.losing_a_reply():
        batch = wait_until(lambda: child.ask(3))
    assert (payloads(batch), payloads(child.claim(5))) == ([0, 1, 2], [3, 4])
    for details in (batch.details.get(index, Details()) for index in range(3)):
        assert (details.attempt, details.failures, details.crashes) == (1, 0, 0)
        assert details.company is None


def test_settling_twice_changes_nothing(client, child):
    task = client.add_task("jobs", 1)
    batch = child.claim()
    child.settle(batch, "retry")
    again = child.claim()
    child.settle(batch, "retry")
    child.succeed(batch, "stale")
    assert (task.status(), len(task.info().errors)) == ("running", 1)
    child.succeed(again, "fresh")
    assert task.result() == "fresh"


def test_a_reaped_child_cannot_record_or_claim(client, child, other, harness):
    task, spare = client.add_tasks("jobs", [1, 2])
    stale = child.claim()
    other.reap(child, harness)
    other.succeed(other.claim(), "second")
    child.session.report(successes(stale, "first"))
    assert child.ask() is None
    assert (task.result(), spare.status()) == ("second", "queued")


def test_a_child_repeats_what_its_supervisor_already_settled(client, child):
    tasks = client.add_tasks("jobs", range(3))
    batch = child.claim(3)
    child.settle_as_supervisor(successes(batch, "early", slice(1)))
    child.succeed(batch, "late")
    assert [task.result() for task in tasks] == ["early", "late", "late"]


def test_a_task_that_gains_a_watcher_while_it_runs_keeps_its_result(client, child, harness):
    tasks = client.add_tasks("jobs", range(3))
    batch = child.claim(3)
    with pytest.raises(TimeoutError, match=r"running \(attempt 1"):
        tasks[1].result(timeout=0.05)
    child.succeed(batch, "done")
    assert [task.result() for task in tasks] == ["done"] * 3
    child.leave()
    assert harness.leftovers() == []


def test_a_task_that_dies_alone_fails_after_its_crash_retries(client, child):
    task = client.add_task("jobs", 1)
    for _ in range(2):
        child.claim()
        child.replace_child(DEATH)
    with pytest.raises(TaskFailed, match="ProcessDied: killed"):
        task.result()
    assert task.info().attempts == 2


def test_a_failed_task_keeps_its_first_and_last_four_errors(client, child):
    task = client.add_task("jobs", "payload")
    for verb in ["retry"] * 8 + ["fail"]:
        child.settle(child.claim(), verb)
    info = task.info()
    assert (info.data, [error.attempt for error in info.errors]) == ("payload", [1, 6, 7, 8, 9])


def test_a_large_payload_is_claimed_alone_and_in_its_turn(client, child):
    huge, medium = "x" * 100_000, "y" * 5000
    client.add_tasks("jobs", [1, medium, huge, 2])
    assert [payloads(child.claim(9)) for _ in range(3)] == [[1, medium], [huge], [2]]


def test_a_listing_skips_nothing_when_listed_tasks_leave(client, child):
    tasks = client.add_tasks("jobs", range(700))
    listed = []
    for task in client.queue("jobs").tasks():
        listed.append(task)
        if len(listed) % 100 == 0:
            child.claim(100)
    assert listed == tasks


def is_gone(task):
    try:
        task.status()
    except TaskNotFound:
        return True
    return False


@large
def test_room_for_very_many_tasks_strands_none(client, child):
    client.add_tasks("jobs", range(9000))
    claimed = []
    while batch := child.claim(9000):
        claimed += payloads(batch)
    assert claimed == list(range(9000))
