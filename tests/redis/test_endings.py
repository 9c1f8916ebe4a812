"""The keys that endings use, and the record of which queues have a task_ended hook."""

import time

import pytest

from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.testing.contract.driver import Driver, Hooked
from tests.redis.harness import key

HIDDEN = "jobs" + ENDINGS_SUFFIX


@pytest.fixture
def child(app):
    return Hooked(app, "worker.1")


def is_recorded(harness):
    return bool(harness.call("HEXISTS", key("queue", "jobs"), "hooked"))


def totals(harness):
    return {name: harness.call("HVALS", name) for name in harness.call("KEYS", key("totals", "*"))}


def keys_of_endings(harness):
    """Apart from rosters, which expire."""
    names = harness.call("KEYS", f"*{ENDINGS_SUFFIX}") + harness.call("KEYS", key("hooked"))
    return [name for name in names if not name.decode().startswith(key("roster"))]


def test_a_purge_and_its_endings_leave_no_task_and_no_count(client, child, harness):
    options = [{}, {"key": "k"}, {"delay": 60}, {"meta": {}}]
    tasks = [client.add_task("jobs", n, **one) for n, one in enumerate(options)]
    client.add_task("jobs", 4, depends_on=tasks[0])
    harness.push_raw("jobs", '{"data": "é"}', b"\xff\x00", b"\x01")
    assert client.queue("jobs").purge() == len(child.endings()) == 8
    assert totals(harness) == {key("totals", "jobs").encode(): [b"0"]}
    assert harness.call("KEYS", key("task", "*")) == harness.call("KEYS", key("tasks")) == []


def test_a_queue_with_no_hook_has_no_keys_of_endings(app, client, harness):
    child = Driver(app, "plain.1")
    client.add_tasks("jobs", range(2))[0].cancel()
    child.succeed(child.claim(2))
    assert keys_of_endings(harness) == []


def test_endings_that_nobody_wants_go_in_bounded_steps(app, client, child, harness):
    client.add_tasks("jobs", range(600))
    client.queue("jobs").purge()
    child.hooks.settle(child.claim_endings(5), "retry", ms=60_000)
    child.hooks.settle(child.claim_endings(1), "crash")
    child.claim_endings(5)
    new = Driver(app, "new.1")
    assert is_recorded(harness)

    child.leave()
    assert new.catch_up().next_timer_ms == 0
    new.finish_chores()
    client.add_task("jobs", result_ttl=0).cancel()
    assert keys_of_endings(harness) == []


def test_an_older_worker_without_the_hook_does_not_wait_for_ever(app, client, child, harness):
    with harness.started_ago(60):
        old = Driver(app, "old.1")
    child.leave()
    old.catch_up()
    client.add_task("jobs").cancel()
    assert is_recorded(harness)
    lapses = int(harness.call("HGET", key("queue", HIDDEN), "lapses"))
    assert 3_500_000 < lapses - time.time() * 1000 <= 3_600_000
    assert float(harness.call("ZSCORE", key("hooked"), "jobs")) == lapses


@pytest.mark.parametrize("lives", [True, False])
def test_the_record_of_a_queue_that_nobody_serves_lapses(app, client, child, harness, lives):
    client.add_task("jobs").cancel()
    if not lives:
        child.leave()
    harness.call("HSET", key("queue", HIDDEN), "lapses", 1)
    harness.call("ZADD", key("hooked"), 1, "jobs")
    Driver(app, "elsewhere.1", ["other"])
    assert (is_recorded(harness), bool(keys_of_endings(harness))) == (lives, lives)
