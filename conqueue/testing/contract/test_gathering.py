"""A claim for a batch handler is one call."""

import time

import pytest

from conqueue.lib.batching import Batching
from conqueue.testing.contract.driver import DEATH, Driver, payloads
from conqueue.testing.contract.waiting import wait_until


def batched(app, size, wait_ms, lease="worker.1", **limits):
    spec = {"batching": {"jobs": Batching(size, wait_ms)}, "limits": {"jobs": limits}}
    return Driver(app, lease, **spec if limits else {"batching": spec["batching"]})


@pytest.mark.parametrize("options", [{}, {"key": str}, {"priority": lambda n: n % 3}])
def test_it_waits_until_it_is_full(app, client, options):
    child = batched(app, 600, 60_000)
    client.add_tasks("jobs", range(599), **options)
    assert child.claim() is None
    client.add_tasks("jobs", range(5), **options)
    assert len(child.claim().tickets) == 600
    assert child.claim() is None


@pytest.mark.parametrize("is_raw", [False, True])
def test_it_goes_once_the_oldest_has_waited_whatever_comes_later(app, client, harness, is_raw):
    child = batched(app, 1000, 300)
    harness.push_raw("jobs", '{"data": 1}') if is_raw else client.add_task("jobs")
    assert child.claim() is None
    assert 0 < child.catch_up().next_timer_ms <= 300
    batch = wait_until(lambda: client.add_task("jobs", at_front=True) and child.claim())
    assert 2 <= len(batch.tickets) < 50


def test_large_items_fill_a_call_too(app, client):
    client.add_tasks("jobs", ["x" * 70_000] * 20)
    assert len(batched(app, 20, 0).claim().tickets) == 20


def test_it_holds_one_item_of_an_ordered_key(app, client):
    child = batched(app, 10, 0, ordered=True)
    client.add_tasks("jobs", ["a1", "a2", "b1", "b2"], key=lambda item: item[0])
    assert payloads(child.claim()) == ["a1", "b1"]


def test_max_running_counts_calls(app, client):
    child = batched(app, 5, 0, max_running=2)
    client.add_tasks("jobs", range(20))
    first, second = child.claim(), child.claim()
    assert (len(first.tickets), len(second.tickets), child.claim()) == (5, 5, None)
    child.succeed(first, only=slice(4))
    assert (client.queue("jobs").stats().running, child.claim()) == (6, None)
    child.succeed(first, only=slice(4, 5))
    assert len(child.claim().tickets) == 5
    child.replace_child()
    assert (len(child.claim().tickets), len(child.claim().tickets), child.claim()) == (5, 5, None)


def test_a_rate_counts_items(app, client):
    child = batched(app, 5, 0, rate=(7, 60_000))
    client.add_tasks("jobs", range(20))
    assert (len(child.claim().tickets), len(child.claim().tickets), child.claim()) == (5, 2, None)


def test_crashes_narrow_a_call_by_halves_and_suspects_do_not_wait(app, client):
    child, sizes = batched(app, 8, 60_000), []
    tasks = client.add_tasks("jobs", range(8))
    for _ in range(5):
        sizes.append(len(child.claim().tickets))
        child.replace_child(DEATH)
    assert sizes == [8, 8, 4, 2, 1]
    assert sum(len(task.info().errors) for task in tasks) == 1


def test_an_item_that_was_cancelled_does_not_shorten_the_next_ones_wait(app, client):
    child, first = batched(app, 5, 300), client.add_task("jobs")
    assert (child.claim(), first.cancel()) == (None, True)
    wait_until(lambda: child.catch_up().next_timer_ms is None)
    began = time.monotonic()
    client.add_task("jobs")
    wait_until(child.claim)
    assert time.monotonic() - began > 0.29
