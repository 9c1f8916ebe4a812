import logging
import time

import pytest

from conqueue.testing.contract.driver import DEATH, Driver, payloads
from conqueue.testing.contract.waiting import wait_until

HOUR_MS = 3_600_000


@pytest.fixture(params=[{}, {"meta": {}}], ids=["plain", "with options"])
@staticmethod
def add(request, client):
    """Adds tasks whose key is their first letter, with no other option and with one."""
    return lambda *names: [client.add_task("jobs", n, key=n[0], **request.param) for n in names]


def test_keys_take_turns_and_count_as_queued(client, child, add, harness):
    tasks = add("a1", "a2", "a3", "b1", "c1", "c2")
    assert (list(client.queue("jobs").tasks()), len(client.queue("jobs"))) == (tasks, 6)
    assert tasks[0].info().key == "a"
    batch = child.claim(9)
    assert payloads(batch) == ["a1", "b1", "c1", "a2", "c2", "a3"]
    child.succeed(batch)
    child.leave()
    assert harness.leftovers() == []


def test_keyed_and_unkeyed_tasks_do_not_starve_each_other(client, child, add):
    add("a1", "a2", "a3")
    client.add_tasks("jobs", [1, 2, 3])
    assert [payloads(child.claim())[0] for _ in range(4)] == [1, "a1", 2, "a2"]


def test_any_text_is_a_key(client, child, harness):
    for key in ["a b", "3 x\n\0\1", "ключ{}", "a"]:
        task = client.add_task("jobs", key, key=key)
        batch = child.claim()
        assert (payloads(batch), batch.details[0].key, task.info().key) == ([key], key, key)
        child.succeed(batch)
    child.leave()
    assert harness.leftovers() == []


def test_a_key_runs_no_more_than_its_limit(child, other, add):
    child.limit(max_running_per_key=2)
    tasks = add("a1", "a2", "a3", "b1")
    batch = child.claim(9)
    assert (payloads(batch), other.claim(9)) == (["a1", "b1", "a2"], None)
    assert tasks[2].info().waiting_for == "the max_running_per_key limit"
    child.succeed(batch, only=slice(1))
    assert payloads(other.claim(9)) == ["a3"]


def test_slots_come_back_with_a_dead_lease(child, other, add, harness):
    child.limit(max_running_per_key=2)
    add("a1", "a2", "a3")
    child.claim(9)
    other.reap(child, harness)
    assert (payloads(other.claim(9)), other.claim(9)) == (["a1", "a2"], None)


@pytest.mark.parametrize(
    ("verb", "ms"), [("retry", 60_000), ("retry", 0), ("later", 60_000), ("crash", 0)]
)
def test_an_ordered_key_waits_for_its_first_task(child, add, verb, ms):
    child.limit(ordered=True)
    _, second = add("a1", "a2")
    child.settle(child.claim(9), verb, ms, DEATH)
    if ms:
        assert child.claim(9) is None
        assert second.info().waiting_for == "an earlier task of its ordered key"
        child.catch_up(skip_ms=HOUR_MS)
    batch = child.claim(9)
    assert (payloads(batch), child.claim(9)) == (["a1"], None)
    child.succeed(batch)
    assert payloads(child.claim(9)) == ["a2"]


def test_an_ordered_key_goes_on_when_its_first_task_is_cancelled(child, add):
    child.limit(ordered=True)
    first, second, _ = add("a1", "a2", "a3")
    child.settle(child.claim(), "retry", 60_000)
    assert second.cancel() and first.cancel()
    assert payloads(child.claim(9)) == ["a3"]


def test_a_rate_per_key_holds_back_that_key_alone(child, add):
    child.limit(rate_per_key=[2, HOUR_MS])
    child.replace_child(serial=False)
    tasks = add("a1", "a2", "a3", "b1")
    batch = child.claim(9)
    child.succeed(batch)
    assert (payloads(batch), child.claim(9)) == (["a1", "b1", "a2"], None)
    assert (tasks[0].info().key, tasks[2].info().waiting_for) == ("a", "the rate_per_key limit")
    child.limit()
    assert payloads(child.claim(9)) == ["a3"]


def test_a_serial_child_spends_a_rate_only_on_what_it_starts(child, add):
    child.limit(rate_per_key=[2, HOUR_MS])
    add("a1", "a2", "b1")
    assert payloads(child.claim(9)) == ["a1"]


def test_at_front_goes_ahead_of_other_keys_but_only_once(client, child, add):
    add("a1", "b1")
    client.add_task("jobs", "z1", key="z", at_front=True)
    child.settle(batch := child.claim(), "later")
    assert payloads(batch) + payloads(child.claim(9)) == ["z1", "a1", "b1", "z1"]


def test_a_rate_opens_again_after_its_window(child, add):
    child.limit(rate_per_key=[1, 100])
    first, second = add("a1", "a2")
    child.claim(9)
    wait_until(lambda: child.claim(9))
    assert (second.info().started_at - first.info().started_at).total_seconds() > 0.1


def test_later_for_a_whole_key_holds_back_new_tasks_too(child, add):
    add("a1", "a2")
    child.settle(child.claim(), "later_key", 60_000)
    late, _ = add("a3", "b1")
    assert payloads(child.claim(9)) == ["b1"]
    assert "Later(whole_key=True)" in late.info().waiting_for
    child.catch_up(skip_ms=HOUR_MS)
    assert sorted(payloads(child.claim(9))) == ["a1", "a2", "a3"]


def test_a_purge_frees_keys(client, child, add, harness):
    child.limit(ordered=True)
    add("a1", "a2", "b1")
    child.settle(child.claim(), "retry", 60_000)
    assert client.queue("jobs").purge() == 3
    child.catch_up(skip_ms=HOUR_MS)
    child.leave()
    assert harness.leftovers() == []


def test_a_queue_never_exceeds_max_running_and_its_room_comes_back_with_a_lease(
    client, child, other, harness
):
    child.limit(max_running=3)
    child.replace_child(serial=False), other.replace_child(serial=False)
    tasks = client.add_tasks("jobs", range(9))
    assert (payloads(child.claim(2)), payloads(other.claim(2))) == ([0, 1], [2])
    assert (other.claim(2), tasks[3].info().waiting_for) == (None, "the max_running limit")
    other.reap(child, harness)
    assert (payloads(other.claim(9)), other.claim(9)) == ([0, 1], None)


def test_an_outcome_makes_room_under_max_running(client, child, other):
    child.limit(max_running=1)
    client.add_tasks("jobs", range(2))
    batch = child.claim()
    assert other.claim() is None
    child.succeed(batch)
    assert payloads(other.claim()) == [1]


def test_only_tasks_that_were_claimed_count_towards_a_rate(client, child, other):
    child.limit(rate=[5, HOUR_MS])
    child.replace_child(serial=False), other.replace_child(serial=False)
    client.add_tasks("jobs", range(2))
    child.succeed(child.claim(9))
    client.add_tasks("jobs", range(9))
    assert len(other.claim(9).tickets) == 3
    other.replace_child(DEATH)
    assert child.claim(9) is None


def test_a_serial_child_spends_a_queues_rate_only_on_what_it_starts(client, child):
    child.limit(rate=[5, HOUR_MS])
    client.add_tasks("jobs", range(9))
    assert payloads(child.claim(9)) == [0]


def test_the_latest_worker_to_start_sets_the_limits(child, other, add, harness):
    add("a1", "a2", "a3")
    child.limit(max_running_per_key=2)
    with harness.started_ago(60):
        other.limit(max_running_per_key=1)
    assert payloads(other.claim(9)) == ["a1", "a2"]


def test_a_worker_that_sets_no_limits_removes_them_only_once_their_owners_have_left(
    app, add, harness, caplog
):
    add("a1", "a2", "a3")
    owners = []
    for seconds in (20, 10):
        with harness.started_ago(seconds):
            owners.append(Driver(app, f"owner{seconds}.1", limits={"jobs": {"ordered": True}}))
    caplog.set_level(logging.INFO)
    caplog.clear()
    plain = Driver(app, "plain.1")
    for owner in reversed(owners):
        plain.catch_up()
        assert caplog.messages == []
        owner.leave()
    plain.catch_up()
    assert caplog.messages == [
        "The limits of the queue jobs are now: none. They were: ordered True."
    ]
    assert payloads(plain.claim(9)) == ["a1", "a2", "a3"]


def test_limits_return_when_a_passing_worker_with_others_leaves(child, other, add, harness):
    add("a1", "a2", "a3")
    with harness.started_ago(10):
        child.limit(ordered=True)
    other.limit(max_running_per_key=3)
    other.leave()
    child.catch_up()
    assert payloads(child.claim(9)) == ["a1"]


def test_limits_outlast_the_restart_of_their_only_owner_beside_an_older_worker(
    app, child, add, harness
):
    add("a1", "a2")
    with harness.started_ago(60):
        older = Driver(app, "older.1")
    child.limit(ordered=True)
    child.leave()
    older.catch_up()
    assert payloads(older.claim(9)) == ["a1"]


@pytest.mark.parametrize("name", ["rate", "rate_per_key"])
def test_a_rate_whose_window_has_grown_keeps_to_the_new_one(child, add, name):
    child.limit(**{name: (100, 200)})
    add("a1", "a2", "a3", "a4")
    child.succeed(child.claim())
    child.limit(**{name: (2, HOUR_MS)})
    claimed, until = 0, time.monotonic() + 0.6
    while time.monotonic() < until:
        child.catch_up()
        claimed += bool(child.claim())
        time.sleep(0.02)
    assert 1 <= claimed <= 2  # the first claim may have left the old window before the change
