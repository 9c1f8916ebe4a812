"""Promises that only a look at Redis's keys, or a change to them, can test."""

import time

import pytest

from conqueue import ConfigError
from conqueue.lib.outcomes import describe_error
from conqueue.store.redis import keys
from conqueue.testing.contract.driver import payloads
from tests.redis.harness import key
from tests.support.waiting import wait_until


def test_a_newer_format_is_refused(app, child, harness):
    harness.call("HSET", key("meta"), "format", keys.FORMAT + 1)
    with pytest.raises(ConfigError, match="Upgrade conqueue"):
        app.client().add_task("jobs", 1)


@pytest.mark.parametrize("options", [{}, {"meta": {}}], ids=str)
def test_keyed_tasks_count_towards_the_length_of_their_queues_list(client, options):
    for task_key in "aaabcc":
        client.add_task("jobs", key=task_key, **options)
    assert client.list_lengths() == {"conqueue:jobs": 6}


def test_history_reuses_its_slots_and_forgets_what_was_in_them(client, child, harness):
    history = key("history", "jobs")
    harness.call("HSET", history, *[word for n in range(60) for word in (f"m{n}", "1 9 9 9 9")])
    client.add_task("jobs", 1)
    child.succeed(child.claim())
    assert sum(period.succeeded for period in client.queue("jobs").activity().hour) == 1
    assert harness.call("HLEN", history) == 62


def test_errors_that_are_retried_take_bounded_space(client, child, harness):
    client.add_task("jobs", 1)
    for kind in (f"Kind{chr(65 + n // 26)}{chr(65 + n % 26)}" for n in range(60)):
        child.settle(child.claim(), "retry", body=describe_error(kind, "try 7"))
    assert harness.call("HLEN", key("retried", "jobs")) == 50


def test_a_large_batch_that_turns_out_slow_is_searched_no_more(client, child, harness):
    tasks = client.add_tasks("jobs", range(99))
    batch = child.claim(99)
    assert harness.call("SCARD", key("batches")) == 1
    wait_until(lambda: time.time() - tasks[0].info().started_at.timestamp() > 0.03)
    child.succeed(batch, only=slice(98))
    assert harness.call("SCARD", key("batches")) == 0


def test_an_entry_that_an_earlier_release_left_in_a_list_is_no_raw_push(client, child, harness):
    harness.call("HDEL", key("meta"), "counts_removed")
    harness.push_raw("jobs", b"\x01invoice-7")
    assert child.claim() is None


@pytest.mark.parametrize("pushed", [b"\x01", b"\x01binary", b"\x01" + b"0" * 28, b"\x01\x00"])
def test_a_raw_push_that_looks_like_an_entry_is_kept(client, child, harness, pushed):
    harness.push_raw("jobs", pushed)
    assert child.claim().payloads == [pushed]


def test_keys_go_on_in_turn_after_the_clock_has_stepped_back(client, child, harness):
    child.limit(rate_per_key=[2, 50])
    for name in ("a1", "a2", "b1", "b2"):
        client.add_task("jobs", name, key=name[0])
    later_ms = int(time.time() * 1000) + 20_000  # what Redis holds is then 20 s ahead of it
    harness.call("ZADD", key("turns", "jobs"), later_ms * 1000, "a", later_ms * 1000 + 1, "b")
    assert [payloads(child.claim())[0] for _ in range(3)] == ["a1", "b1", "a2"]
    harness.call("ZADD", key("rate", "jobs b"), later_ms, "one", later_ms, "two")
    assert payloads(wait_until(child.claim, timeout=5)) == ["b2"]


def test_run_time_does_not_depend_on_the_length_of_an_id(client, child, harness):
    client.add_task("jobs", 1, task_id="x" * 200)
    batch = child.claim()
    name, claim = harness.call("HGETALL", key("claims"))
    queue, started, rest = claim.split(b" ", 2)
    harness.call("HSET", key("claims"), name, b"%b %d %b" % (queue, int(started) - 60_000, rest))
    child.succeed(batch)
    assert 60 <= client.queue("jobs").activity().run.total_seconds < 90
