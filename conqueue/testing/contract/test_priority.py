"""Priority orders one queue's ready tasks."""

import random
from operator import itemgetter

import pytest

from conqueue import ConfigError
from conqueue.testing.contract.driver import Driver, ids, payloads

keyed_or_not = pytest.mark.parametrize("key", [None, "a"])


def claim_all(child, count=1000):
    claimed = []
    while batch := child.claim(count):
        claimed += payloads(batch)
        child.succeed(batch)
    return claimed


@keyed_or_not
@pytest.mark.parametrize("count", [1, 7, 1000])
def test_higher_goes_first_and_equals_keep_their_order(client, child, key, count):
    chance = random.Random(1)
    items = [[chance.choice([-100, -9, -1, 0, 1, 10, 100]), number] for number in range(60)]
    client.add_tasks("jobs", items, priority=itemgetter(0), key=key)
    assert claim_all(child, count) == sorted(items, key=lambda item: -item[0])


def test_it_comes_before_the_turns_of_keys(client, child):
    client.add_tasks("jobs", ["a0", "a0"], key="a")
    client.add_task("jobs", "plain")
    client.add_tasks("jobs", ["b5", "b5"], key="b", priority=5)
    client.add_tasks("jobs", ["a5", "a5"], key="a", priority=5)
    client.add_task("jobs", "b-1", key="b", priority=-1)
    claimed = claim_all(child)
    assert claimed[:4] == ["b5", "a5", "b5", "a5"]
    assert (sorted(claimed[4:7]), claimed[7]) == (["a0", "a0", "plain"], "b-1")


@keyed_or_not
def test_at_front_and_hand_backs_apply_within_a_priority(client, child, key):
    client.add_tasks("jobs", ["second", "third"], priority=5, key=key)
    taken = child.claim(1)
    client.add_task("jobs", "first", priority=9, key=key)
    client.add_task("jobs", "last", key=key)
    client.add_task("jobs", "fourth", at_front=True, key=key)
    child.settle(taken, "hand_back")
    assert claim_all(child) == ["first", "second", "third", "fourth", "last"]


@keyed_or_not
@pytest.mark.parametrize("way", ["delay", "retry", "later", "fail", "parent", "interrupt"])
def test_it_holds_on_every_way_back_to_the_queue(client, child, key, way):
    parent = client.add_task("other")
    options = {"delay": {"delay": 60}, "parent": {"depends_on": parent, "allow_failure": True}}
    task = client.add_task("jobs", "urgent", priority=5, key=key, **options.get(way, {}))
    batch = None if way in options else child.claim()
    client.add_task("jobs", "usual", key=key)
    if batch:
        child.settle(batch, way, 60_000)
    task.retry()
    parent.cancel()
    child.catch_up(skip_ms=61_000)
    assert claim_all(child) == ["urgent", "usual"]
    assert task.info().priority == 5


def test_an_ordered_key_ignores_it_but_is_hurried_by_it(client, child):
    child.limit(ordered=True)
    client.add_task("jobs", "plain", priority=1)
    for number, priority in enumerate([-5, 0, 9, -5]):
        client.add_task("jobs", number, key="a", priority=priority)
    child.settle(child.claim(), "retry", 60_000)
    child.catch_up(skip_ms=61_000)
    assert claim_all(child, 1) == [0, 1, 2, "plain", 3]


def test_a_key_at_its_limit_holds_up_no_less_urgent_task(client, child, other):
    child.limit(max_running_per_key=1)
    client.add_tasks("jobs", ["a1", "a2"], key="a", priority=5)
    client.add_tasks("jobs", ["b1", "b2"], key="b", priority=-5)
    first = child.claim(9)
    assert payloads(first) == ["a1", "b1"]
    child.succeed(first)
    assert payloads(child.claim(9)) == ["a2", "b2"]


@keyed_or_not
def test_a_cancelled_task_lends_its_priority_to_no_other(client, child, key):
    client.add_task("jobs", "last", key=key, priority=-1)
    client.add_task("jobs", "first")
    client.add_task("jobs", key=key, priority=5).cancel()
    assert claim_all(child) == ["first", "last"]


def test_a_raw_push_has_priority_0(client, child, harness):
    client.add_tasks("jobs", [-1, 1], priority=int)
    harness.push_raw("jobs", '{"data": 0}')
    assert claim_all(child) == [1, {"data": 0}, -1]


def test_every_priority_is_counted_listed_and_purged(client, child, harness):
    tasks = client.add_tasks("jobs", [-3, 0, 3] * 2, priority=int)
    queue = client.queue("jobs")
    in_order = [tasks[index].id for index in (2, 5, 1, 4, 0, 3)]
    assert (len(queue), list(queue.task_ids())) == (6, in_order)
    assert [info.id for info in queue.page(offset=1, count=4)] == in_order[1:5]
    assert queue.purge() == 6
    assert child.claim() is None
    child.leave()
    assert harness.leftovers() == []


def test_a_task_far_from_both_ends_can_be_cancelled(client, child):
    tasks = client.add_tasks("jobs", range(2100), priority=5)
    assert tasks[1050].cancel()
    assert len(client.queue("jobs")) == 2099
    assert claim_all(child) == [*range(1050), *range(1051, 2100)]


def test_a_worker_of_many_queues_finds_a_queue_that_has_only_urgent_tasks(app, client):
    task = client.add_task("q30", priority=5)
    child = Driver(app, "worker.1", [f"q{number}" for number in range(40)])
    assert ids(child.claim()) == [task.id]


@pytest.mark.parametrize("priority", [101, -101, 1.5, "high", True])
def test_a_priority_out_of_range_stores_nothing(client, priority):
    with pytest.raises(ConfigError, match="from -100 to 100"):
        client.add_task("jobs", priority=priority)
    with pytest.raises(ConfigError, match=r"Item 1: priority .* Nothing was added"):
        client.add_tasks("jobs", [1, priority], priority=lambda item: item)
    assert client.stats() == []


def test_a_schedule_has_its_own_or_its_functions(app, client):
    app.task(name="poll", priority=lambda site: len(site), unique=str, debounce=5)(lambda site: 0)
    client.add_schedule("own", every=3600, queue="jobs", priority=-4)
    client.add_schedule("function's", every=3600, type="poll", params={"site": "abc"})
    assert [client.run_schedule(one).info().priority for one in ("own", "function's")] == [-4, 3]
