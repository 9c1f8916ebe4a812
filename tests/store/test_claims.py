"""Only the current claim on a task can record its outcome, and any call may run twice."""

import pytest

from conqueue import ConfigError, TaskFailed, TaskNotFound
from tests.store.driver import DEATH, payloads, successes
from tests.support.waiting import wait_until


def test_a_task_goes_from_queued_to_running_to_succeeded(client, child):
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
    assert child.leftovers() == []


def test_each_result_is_found_in_a_shared_bucket(client, child):
    tasks = client.add_tasks("jobs", range(600))
    for number in range(6):
        child.succeed(child.claim(100), f"batch {number}")
    assert [task.result() for task in tasks[::50]] == [f"batch {n // 2}" for n in range(12)]


def test_a_result_expires_although_its_bucket_lives_on(client, child):
    brief, lasting = client.add_tasks("jobs", [1, 2])
    child.succeed(child.claim(), ttl_ms=1)
    child.succeed(child.claim(), "kept")
    wait_until(lambda: is_gone(brief))
    assert lasting.result() == "kept"


def test_an_add_that_is_sent_again_adds_nothing_even_after_the_task_ran(child):
    add = (0, "add_plain", "sender", 1, "jobs", "d", "\x01" + "0" * 28, b"1")
    child.link.run(*add)
    child.succeed(child.claim(), ttl_ms=0)
    child.link.run(*add)
    assert child.claim() is None


def test_a_claim_whose_reply_was_lost_comes_back_in_order_and_uncharged(client, child):
    client.add_tasks("jobs", range(5))
    child.exchange(count=3, heard=False)
    assert child.exchange(count=3, repeat=True).word == "repeated"
    batch = child.claim(5)
    assert (payloads(batch), batch.details) == ([0, 1, 2, 3, 4], {})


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


def test_a_reaped_child_cannot_record_or_claim(client, child, other):
    task, _ = client.add_tasks("jobs", [1, 2])
    stale = child.claim()
    other.reap(child)
    other.succeed(other.claim(), "second")
    assert child.exchange(successes(stale, "first"), count=1).word == "unleased"
    assert task.result() == "second"


def test_nobody_reaps_just_after_a_gap_in_upkeep(client, child, other):
    task = client.add_task("jobs", 1)
    child.claim()
    other.redis("HSET", "conqueue#meta", "upkeep", 1, "quiet_until", 1)
    other.redis("ZADD", "conqueue#leases", 1, child.lease)
    assert other.upkeep().work_left
    assert task.status() == "running"


def test_a_child_repeats_what_its_supervisor_already_settled(client, child):
    tasks = client.add_tasks("jobs", range(3))
    batch = child.claim(3)
    child.settle_as_supervisor(successes(batch, "early", slice(1)))
    child.succeed(batch, "late")
    assert [task.result() for task in tasks] == ["early", "late", "late"]


def test_a_task_that_gains_a_watcher_while_it_runs_keeps_its_result(client, child):
    tasks = client.add_tasks("jobs", range(3))
    batch = child.claim(3)
    with pytest.raises(TimeoutError, match=r"running \(attempt 1"):
        tasks[1].result(timeout=0.05)
    child.succeed(batch, "done")
    assert [task.result() for task in tasks] == ["done"] * 3
    child.leave()
    assert child.leftovers() == []


def test_a_task_that_dies_alone_fails_after_its_crash_retries(client, child):
    task = client.add_task("jobs", 1)
    for _ in range(2):
        child.upkeep()
        child.claim()
        child.release(DEATH)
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
    large, medium = "x" * 100_000, "y" * 5000
    client.add_tasks("jobs", [1, medium, large, 2])
    assert [payloads(child.claim(9)) for _ in range(3)] == [[1, medium], [large], [2]]


def test_a_listing_skips_nothing_when_listed_tasks_leave(client, child):
    tasks = client.add_tasks("jobs", range(700))
    listed = []
    for task in client.queue("jobs").tasks():
        listed.append(task)
        if len(listed) % 100 == 0:
            child.claim(100)
    assert listed == tasks


def test_a_newer_format_is_refused(app, child):
    child.redis("HSET", "conqueue#meta", "format", 2)
    with pytest.raises(ConfigError, match="Upgrade conqueue"):
        app.client().add_task("jobs", 1)


def is_gone(task):
    try:
        task.status()
    except TaskNotFound:
        return True
    return False
