"""A debounced task runs once the adds stop, with the last payload, and loses no last edit."""

from datetime import timedelta

import pytest

from conqueue import ConfigError
from conqueue.testing.contract.driver import ids, payloads
from conqueue.testing.contract.waiting import wait_until


def edit(client, text, debounce=60, **options):
    return client.add_task("jobs", text, unique="doc", debounce=debounce, **options)


def waits(task):
    info = task.info()
    return info.due_at - info.added_at


def test_each_add_replaces_the_last_and_puts_it_off(client, child):
    first = edit(client, "a", meta={"by": 1}, priority=3, expires=70)
    assert waits(first) == timedelta(seconds=60)
    last = edit(client, "b", 90, meta={"by": 2})
    assert (last.id, first.is_new, last.is_new) == (first.id, True, False)
    assert waits(first) >= timedelta(seconds=90)
    child.catch_up(skip_ms=80_000)
    assert child.claim() is None
    child.catch_up(skip_ms=91_000)
    assert (first.info().meta, first.info().priority) == ({"by": 2}, 0)
    assert payloads(child.claim(9)) == ["b"]


def test_it_starts_no_later_than_the_longest_wait_after_the_first_add(client):
    task = edit(client, "a", (60, 60))
    wait_until(lambda: client.add_task("other").info().added_at > task.info().added_at)
    edit(client, "b", (60, 60))
    assert waits(task) == timedelta(seconds=60)


def test_past_its_longest_wait_it_keeps_its_place_in_a_backlog(client, child):
    edit(client, "a", (0, 0))
    client.add_task("jobs", "behind")
    edit(client, "b", (0, 0))
    assert payloads(child.claim(9)) == ["b", "behind"]


def test_a_task_that_is_queued_is_put_off_again(client, child):
    task = edit(client, "a", 0)
    edit(client, "b")
    assert (task.status(), child.claim()) == ("scheduled", None)


@pytest.mark.parametrize("ending", ["succeed", "fail", "cancel", "cancelled from outside"])
def test_adds_after_the_start_share_one_follow_up(client, child, other, ending):
    first = edit(client, "a", 0)
    batch = child.claim()
    second, third = edit(client, "b", 0), edit(client, "c", 0)
    assert (second.is_new, third.is_new, third.id) == (True, False, second.id)
    assert first.id in second.info().waiting_for
    if ending == "cancelled from outside":
        first.cancel()
    assert other.claim() is None
    child.succeed(batch) if ending.startswith(("succeed", "cancelled")) else child.settle(
        batch, ending
    )
    assert payloads(other.claim(9)) == ["c"]


def test_a_follow_up_waits_through_retries_and_then_for_its_own_time(client, child):
    edit(client, "a", 0)
    child.settle(child.claim(), "retry", 1000)
    follow_up = edit(client, "b", 60)
    child.catch_up(skip_ms=2000)
    batch = child.claim(9)
    assert payloads(batch) == ["a"]
    child.succeed(batch)
    assert follow_up.status() == "scheduled"


def test_it_follows_a_running_task_that_was_not_debounced(client, child):
    client.add_task("jobs", "a", unique="doc")
    batch = child.claim()
    follow_up = edit(client, "b", 0)
    child.succeed(batch)
    assert ids(child.claim()) == [follow_up.id]


def test_after_a_cancelled_follow_up_the_next_add_follows_too(client, child, other):
    edit(client, "a", 0)
    batch = child.claim()
    edit(client, "b", 0).cancel()
    edit(client, "c", 0)
    assert other.claim() is None
    child.succeed(batch)
    assert payloads(other.claim(9)) == ["c"]


def test_it_waits_for_the_parents_of_the_last_add(client, child):
    old, new = client.add_tasks("other", [1, 2])
    task = edit(client, "a", 0, depends_on=old)
    edit(client, "b", 0, depends_on=new, allow_failure=True)
    old.cancel()
    assert task.status() == "waiting"
    new.cancel()
    assert payloads(child.claim()) == ["b"]


@pytest.mark.parametrize("through", [0, 1], ids=["directly", "through another"])
def test_an_add_that_depends_on_its_own_task_follows_it(client, child, through):
    parent = edit(client, "a", 0)
    if through:
        parent = client.add_task("jobs", "between", depends_on=parent)
    edit(client, "b", 0, depends_on=parent)
    for text in ["a", *["between"] * through, "b"]:
        batch = child.claim(9)
        assert payloads(batch) == [text]
        child.succeed(batch)


@pytest.mark.parametrize("later", ["waits", "succeeds", "fails"])
def test_retrying_a_failed_edit_never_undoes_a_later_one(client, child, harness, later):
    old = edit(client, "old", 0)
    child.settle(child.claim(), "fail")
    edit(client, "new", 0)
    if later != "waits":
        child.succeed(child.claim()) if later == "succeeds" else child.settle(child.claim(), "fail")
    client.queue("jobs").retry_failed()
    assert old.status() == "cancelled"
    if later != "succeeds":
        batch = child.claim(9)
        assert payloads(batch) == ["new"]
        child.succeed(batch)
    assert child.claim() is None
    child.leave()
    assert harness.leftovers() == []


@pytest.mark.parametrize("at_front", [False, True])
def test_a_bulk_add_keeps_the_last_payload_of_each(client, child, at_front):
    edits = [[number % 2, number] for number in range(600)]
    client.add_tasks("jobs", edits, unique=lambda one: one[0], debounce=0, at_front=at_front)
    assert sorted(payloads(child.claim(9))) == edits[-2:]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"debounce": 2}, "needs unique"),
        ({"debounce": 2, "unique": lambda item: None}, "needs unique"),
        ({"debounce": (30, 2), "unique": str}, "then the longest"),
        ({"debounce": (1, 2, 3), "unique": str}, "a pair"),
        ({"debounce": -1, "unique": str}, "number of seconds"),
        ({"debounce": 2, "unique": str, "task_id": str}, "cannot go with task_id"),
        ({"debounce": 2, "unique": str, "group": "some"}, "cannot go with group"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(client, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        client.add_task("jobs", 1, **options)
    with pytest.raises(ConfigError, match=complaint):
        client.add_tasks("jobs", [1], **options)
    assert client.stats() == []
