"""A status, a count and an order say what really happened."""

import time

import pytest

from conqueue import TaskNotFound
from tests.store.driver import DEATH, payloads
from tests.support.waiting import wait_until

HOUR_MS = 3_600_000


@pytest.mark.parametrize("how", ["interrupt", "child dies", "worker dies"])
def test_a_task_that_has_started_does_not_expire(client, child, other, how):
    tasks = client.add_tasks("jobs", range(2), expires=60)
    batch = child.claim(2)
    if how == "interrupt":
        child.settle(batch, "interrupt")
    else:
        child.release(DEATH) if how == "child dies" else other.reap(child)
    other.upkeep(skip_ms=HOUR_MS)
    assert [(t.status(), bool(t.info().first_started_at)) for t in tasks] == [("queued", True)] * 2


def test_a_parked_child_takes_no_task_that_expires_since_it_may_be_dead(client, child):
    task = client.add_task("jobs", 1, expires=60)
    assert (child.exchange(count=1, parked=True).word, task.status()) == ("again", "queued")


def test_an_entry_that_an_earlier_release_left_in_a_list_is_no_raw_push(client, child):
    child.redis("HDEL", "conqueue#meta", "counts_removed")
    child.redis("RPUSH", "conqueue:jobs", b"\x01invoice-7")
    assert child.claim() is None


def test_a_task_that_was_only_handed_back_still_expires(client, child):
    task = client.add_task("jobs", 1, expires=60)
    child.settle(child.claim(), "hand_back")
    child.upkeep(skip_ms=HOUR_MS)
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
def test_each_function_has_its_own_result_ttl(app, client, child, ending, recorded):
    ping = app.task(queue="jobs", name="ping", result_ttl=0)(print)
    report = app.task(queue="jobs", name="report", result_ttl=3600)(print)
    if recorded or ending == "expire":
        child.redis("ZREM", "conqueue#leases", child.worker)
        child.upkeep(declare=child.declaration(function_ttls=app.registry.result_ttls_ms()))
    gone, kept = (function.options(expires=60).enqueue() for function in (ping, report))
    if ending == "cancel":
        gone.cancel(), kept.cancel()
    child.upkeep(skip_ms=HOUR_MS)
    assert child.redis("PTTL", f"conqueue#task:{kept.id}") > HOUR_MS - 60_000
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
def test_an_id_that_is_cancelled_and_added_again_takes_a_new_place(client, child, key, at_front):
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
    assert (len(queue), child.leftovers()) == (0, [])


def test_a_purge_counts_no_task_that_was_cancelled_far_from_both_ends(client, child):
    tasks = client.add_tasks("jobs", range(2500), result_ttl=0)
    assert all(task.cancel() for task in tasks[1200:1210])
    assert client.queue("jobs").purge() == 2490
    child.leave()
    assert child.leftovers() == []


@pytest.mark.parametrize("pushed", [b"\x01", b"\x01binary", b"\x01" + b"0" * 28, b"\x01\x00"])
def test_a_raw_push_that_looks_like_an_entry_is_kept(client, child, pushed):
    child.redis("RPUSH", "conqueue:jobs", pushed)
    assert child.claim().records[0].endswith(b"jobs " + pushed)


def test_keys_go_on_in_turn_after_the_clock_has_stepped_back(client, child):
    child.limit(rate_per_key=[2, 50])
    for name in ("a1", "a2", "b1", "b2"):
        client.add_task("jobs", name, key=name[0])
    later_ms = int(time.time() * 1000) + 20_000  # what Redis holds is then 20 s ahead of it
    child.redis("ZADD", "conqueue#turns:jobs", later_ms * 1000, "a", later_ms * 1000 + 1, "b")
    assert [payloads(child.claim())[0] for _ in range(3)] == ["a1", "b1", "a2"]
    child.redis("ZADD", "conqueue#rate:jobs b", later_ms, "one", later_ms, "two")
    assert payloads(wait_until(child.claim, timeout=5)) == ["b2"]


def test_run_time_does_not_depend_on_the_length_of_an_id(client, child):
    client.add_task("jobs", 1, task_id="x" * 200)
    batch = child.claim()
    name = f"{child.lease}/{batch.claim}"
    queue, started, rest = child.redis("HGET", "conqueue#claims", name).split(b" ", 2)
    child.redis("HSET", "conqueue#claims", name, b"%b %d %b" % (queue, int(started) - 60_000, rest))
    child.succeed(batch)
    assert 60 <= client.queue("jobs").activity().run.total_seconds < 90


def test_a_task_in_a_large_batch_reads_as_running_until_it_is_settled(client, child):
    tasks = client.add_tasks("jobs", range(100))
    batch = child.claim(99)
    assert [task.status() for task in tasks[-2:]] == ["running", "queued"]
    wait_until(lambda: time.time() - tasks[0].info().started_at.timestamp() > 0.03)
    child.succeed(batch, only=slice(98))
    assert (tasks[98].status(), client.queue("jobs").stats().running) == ("running", 1)
    assert child.redis("SCARD", "conqueue#batches") == 0
    child.succeed(batch), child.succeed(child.claim()), child.leave()
    assert child.leftovers() == []


def test_claims_that_an_earlier_release_left_read_as_running_and_are_reaped(client, child, other):
    task, _ = client.add_tasks("jobs", range(2))
    entry = child.redis("LPOP", "conqueue:jobs")
    child.redis("HSET", "conqueue#claims", f"{child.lease}/1", b"jobs 1700000000000 s " + entry)
    other.claim()
    assert (task.status(), client.queue("jobs").stats().running) == ("running", 2)
    other.reap(child)
    assert (task.status(), client.queue("jobs").stats().running) == ("queued", 1)
