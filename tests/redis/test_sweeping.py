"""Listings and sweeps that meet a resend, another operator, another program or a full Redis."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from conqueue.testing.contract.driver import ids, payloads
from conqueue.testing.contract.test_searching import (
    a_moment_between,
    add_failed,
    fail_all,
    scanned_ids,
)
from tests.redis.harness import key, real_redis
from tests.redis.mishaps import intercepting

pytestmark = real_redis
FAILED = key("ready", "jobs:failed")


def after_a_run(name, number, act, *, resend=False):
    """In the block, `act` follows that run of that script."""
    runs = count(1)

    def handle(script, run):
        reply = run()
        if script == name and next(runs) == number:
            act()
            return run() if resend else reply
        return reply

    return intercepting(handle)


@pytest.mark.parametrize("script", ["scan", "page"])
def test_a_listing_that_is_sent_again_gives_no_id_twice(client, child, harness, script):
    def look():
        if script == "scan":
            return child.store.scan("jobs", "queued", None)
        return next(client.queue("jobs").task_ids(), None)

    harness.push_raw("jobs", *range(600))
    batches = []
    # Its first run is for suspects.
    with after_a_run(script, 2, lambda: batches.append(child.claim(50)), resend=True):
        look()
    child.succeed(batches[0])
    while batch := child.claim(250):
        batches.append(batch)
        child.succeed(batch)

    assert len({one for batch in batches for one in ids(batch)}) == 600
    assert [one for batch in batches for one in payloads(batch)] == [*range(600)]


@pytest.mark.parametrize("action", ["delete_failed", "retry_failed"])
@pytest.mark.parametrize("has_until", [False, True])
def test_a_sweep_that_loses_its_place_leaves_later_failures(client, child, action, has_until):
    queue, others = client.queue("jobs"), add_failed(client, child, 260, "Other: no")
    add_failed(client, child, 5)
    [group] = [one.id for one in queue.failures() if one.count == 5]
    until = datetime.now(UTC) + timedelta(hours=1) if has_until else None
    later = []

    def meanwhile():
        client.change_tasks("delete", others)
        a_moment_between(child.store)
        later.extend(add_failed(client, child, 3))

    with after_a_run("sweep", 1, meanwhile):
        assert getattr(queue, action)(group=group, until=until) == 5
    assert [*queue.task_ids("failed")] == later


def test_a_purge_goes_on_past_an_entry_that_format_1_left_twice(client, harness):
    client.add_task("jobs", task_id="own", meta={"a": 1})
    harness.push_raw("jobs", "\1own")
    client.add_task("jobs", task_id="last", meta={"a": 1})

    assert client.queue("jobs").purge() == 2
    assert harness.call("KEYS", key("task", "*")) == []


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_raw_push_in_the_failed_list_goes_only_with_all_failures(
    client, child, harness, is_listed
):
    queue = client.queue("jobs")
    harness.call("RPUSH", FAILED, "2", b"\xff" * 100_000)
    if is_listed:
        assert [len(one) for one in queue.task_ids("failed")] == [28, 28]
    for act in (queue.retry_failed, lambda: queue.delete_failed(group=queue.failures()[0].id)):
        client.add_task("jobs")
        fail_all(child)
        assert act() > 0
        assert queue.stats().failed == 2

    assert queue.delete_failed() == 2
    child.leave()
    assert harness.leftovers() == []


def test_a_scan_passes_any_bytes_in_the_failed_list(client, child, harness):
    harness.call("RPUSH", FAILED, *[b"\xff"] * 600)
    failed = add_failed(client, child, 1)
    assert scanned_ids(child.store, "failed") == failed


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_a_full_redis_keeps_no_payload_that_nobody_asked_for(client, child, redis_server, ending):
    tasks = [client.add_task("jobs", "x", expires=60, keep_payload=one) for one in (False, True)]
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    if ending == "cancelled":
        client.change_tasks("cancel", tasks)
    else:
        child.catch_up(skip_ms=120_000)
    infos = [task.info() for task in tasks]
    assert [(one.status, one.data) for one in infos] == [(ending, None), (ending, "x")]


def test_unhandled_tasks_that_format_1_has_purged_hide_no_other(client, child, harness):
    tasks = client.add_tasks("jobs", range(30))
    while batch := child.claim(30):
        child.settle(batch, "unhandled")
    harness.call("DEL", key("scheduled", "jobs"), *(key("task", task.id) for task in tasks))

    a_moment_between(child.store)
    task = client.add_task("jobs")
    child.settle(child.claim(), "unhandled")
    assert client.queue("jobs").stats().unhandled_id == task.id
    assert harness.call("ZCARD", key("unhandled", "jobs")) == 1
