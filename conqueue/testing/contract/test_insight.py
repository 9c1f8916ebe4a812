import time

import pytest

from conqueue.lib.causes import Cause, fingerprint_of
from conqueue.lib.outcomes import describe_error
from conqueue.testing.contract.driver import successes
from conqueue.testing.contract.waiting import wait_until

MINUTE_MS = 60_000


def next_millisecond():
    time.sleep(0.002)


def fail_with(client, child, *messages):
    tasks = client.add_tasks("jobs", messages)
    for message in messages:
        child.settle(child.claim(), "fail", body=describe_error(*message.split(": ", 1)))
    return tasks


def error_at(place, message, fingerprint):
    return describe_error("E", message, origin=Cause(fingerprint * 16, place))


def shown(groups):
    return sorted((group.id[0], group.error, group.place, group.count) for group in groups)


@pytest.mark.parametrize("verb", ["fail", "retry"])
def test_errors_are_grouped_by_fingerprint_and_show_the_latest(client, child, verb):
    long = "é" * 400 + "\nmore"
    for error in (
        error_at("a.py:1 in f", "full for ann", "a"),
        error_at("b.py:1 in f", long, "b"),
        error_at("a.py:9 in f", "full for bob", "a"),
        error_at(None, "", "c"),
    ):
        client.add_task("jobs")
        child.settle(child.claim(), verb, MINUTE_MS, error)
        next_millisecond()
    queue = client.queue("jobs")
    assert shown(queue.failures() if verb == "fail" else queue.retried_errors()) == [
        ("a", "E: full for bob", "a.py:9 in f", 2),
        ("b", f"E: {long}", "b.py:1 in f", 1),
        ("c", "E", None, 1),
    ]
    latest = child.store.errors("jobs", 2, retried=verb == "retry")
    assert [group.id[0] for group in latest] == ["c", "a"]


def test_a_group_shows_the_one_before_once_its_latest_has_gone(client, child):
    for number in (1, 2):
        task = client.add_task("jobs")
        child.settle(child.claim(), "fail", body=error_at(f"a.py:{number}", f"no {number}", "a"))
        next_millisecond()
    assert task.delete()
    assert shown(client.queue("jobs").failures()) == [("a", "E: no 1", "a.py:1", 1)]


def test_errors_that_the_store_makes_are_grouped_by_type(client, child):
    for parent in fail_with(client, child, "A: this", "B: that"):
        client.add_task("rest", depends_on=parent)
    child.finish_chores()
    [group] = client.queue("rest").failures()
    assert (group.id, group.count, group.place) == (fingerprint_of("DependencyFailed"), 2, None)
    assert client.queue("rest").delete_failed(group=group.id) == 2


def test_a_group_is_listed_retried_and_deleted_alone(client, child, harness):
    queue, tasks = client.queue("jobs"), fail_with(client, child, "A: 1", "B: 1", "A: 2", "C: 1")
    a, b, c = sorted(queue.failures(), key=lambda group: group.error)
    assert (a.first_at, a.last_at) == (tasks[0].info().ended_at, tasks[2].info().ended_at)
    assert {info.id for info in queue.page("failed", group=a.id)} == {tasks[0].id, tasks[2].id}
    assert [info.id for info in queue.page("failed", group=a.id, offset=1)] == [tasks[2].id]
    assert (queue.retry_failed(group=a.id), queue.delete_failed(group=b.id)) == (2, 1)
    assert queue.failures() == [c]
    queue.purge()
    child.leave()
    assert harness.leftovers() == []


def test_pages_run_through_unkeyed_and_keyed_tasks_with_cut_payloads(client):
    tasks = client.add_tasks("jobs", ["x" * 9000] * 7) + client.add_tasks("jobs", range(6), key="k")
    pages = [client.queue("jobs").page(offset=offset, count=5) for offset in (0, 5, 10, 15)]
    assert [info.id for page in pages for info in page] == [task.id for task in tasks]
    assert (pages[0][0].data, pages[2][-1].data) == ('"' + "x" * 199, "5")


def test_each_outcome_is_counted_once(client, child):
    client.add_tasks("jobs", range(10))
    report = successes(child.claim(10))
    child.deliver(report)
    child.deliver(report)
    client.add_task("jobs", 1, meta={})
    child.settle(child.claim(), "retry")
    child.settle(child.claim(), "fail")
    client.add_task("jobs", 1).cancel()
    client.queue("jobs").purge()
    activity = client.queue("jobs").activity()
    assert activity.outcomes == {
        "succeeded": 10,
        "retried": 1,
        "failed": 1,
        "cancelled": 1,
        "expired": 0,
    }
    assert activity.wait.buckets[-1][1] == activity.run.buckets[-1][1] == 12
    for periods, length in ((activity.hour, 60), (activity.day, 48)):
        assert len(periods) == length
        assert (sum(p.succeeded for p in periods), sum(p.errors for p in periods)) == (10, 2)
    assert 12 / 65 <= activity.per_second <= 12 / 60


def test_errors_that_are_retried_show_at_once_in_bounded_space(client, child):
    task = client.add_task("jobs", 1)
    for kind in ["A"] * 3 + [f"Kind{chr(65 + n // 26)}{chr(65 + n % 26)}" for n in range(60)]:
        child.settle(child.claim(), "retry", body=describe_error(kind, "try 7"))
        if kind == "A":
            [first] = client.queue("jobs").retried_errors()
    assert (first.error, first.count, first.last_task_id) == ("A: try 7", 3, task.id)
    assert len(child.store.errors("jobs", 1000, retried=True)) == 50


def test_a_delayed_task_waits_from_its_time_though_no_worker_fires_its_timer(client):
    queue = client.queue("jobs")
    client.add_task("jobs", delay=600)
    assert queue.stats().oldest_wait_seconds == 0
    due = client.add_task("jobs", delay=0.01).info().due_at.timestamp()
    stats = wait_until(lambda: (now := queue.stats()).oldest_wait_seconds > 0.02 and now)
    assert (stats.scheduled, stats.unhandled_id) == (2, None)
    assert stats.oldest_wait_seconds <= time.time() - due + 0.002


def unhandled_for_a_minute(client, child, harness):
    task = client.add_task("jobs")
    child.settle(child.claim(), "unhandled")
    harness.backdate(task, "unhandled_since", MINUTE_MS)
    return task


def test_an_unhandled_task_waits_from_when_it_first_met_that(client, child, harness):
    queue, task = client.queue("jobs"), unhandled_for_a_minute(client, child, harness)
    later = client.add_task("jobs")
    for _ in range(2):
        child.catch_up(skip_ms=MINUTE_MS)
        assert queue.stats().unhandled_id == task.id
        child.settle(child.claim(2), "unhandled")
        stats = queue.stats()
        assert (stats.unhandled_id, 60 <= stats.oldest_wait_seconds < 120) == (task.id, True)
    task.cancel()
    assert (queue.stats().unhandled_id, queue.stats().oldest_wait_seconds < 60) == (later.id, True)


@pytest.mark.parametrize("way", ["run", "retried", "cancelled", "purged", "failed"])
def test_a_task_stops_counting_as_unhandled(client, child, harness, way):
    queue, task = client.queue("jobs"), unhandled_for_a_minute(client, child, harness)
    if way == "failed":
        harness.backdate(task, "unhandled_since", 60 * MINUTE_MS)
    if way in ("cancelled", "purged"):
        assert task.cancel() if way == "cancelled" else queue.purge()
    else:
        child.catch_up(skip_ms=MINUTE_MS)
        batch = child.claim()
        assert queue.stats().unhandled_id is None
        verb = {"run": "succeed", "retried": "retry", "failed": "unhandled"}[way]
        child.settle(batch, verb, MINUTE_MS)
    assert (queue.stats().unhandled_id, queue.stats().oldest_wait_seconds) == (None, 0)
    queue.purge()
    child.catch_up(skip_ms=2 * MINUTE_MS)
    child.leave()
    assert harness.leftovers() == []


def last_run(client):
    [schedule] = client.schedules()
    assert (schedule.last_ended_at is None) == (schedule.last_status is None)
    return schedule.last_status, schedule.last_error


@pytest.mark.parametrize("data", [None, "x" * 5000], ids=["small", "large"])
def test_a_schedule_remembers_how_its_latest_task_to_end_did_so(client, child, data):
    client.add_schedule("s 1", every=3600, queue="jobs", data=data)
    first, _, third = (client.run_schedule("s 1") for _ in range(3))
    assert last_run(client) == (None, None)
    held = child.claim()
    child.succeed(child.claim(), ttl_ms=0)
    assert last_run(client) == ("succeeded", None)
    third.cancel()
    assert last_run(client) == ("cancelled", None)
    child.settle(held, "fail", body=describe_error("Err", "é" * 1000))
    assert last_run(client) == ("failed", "Err: " + "é" * 247)
    assert client.schedules()[0].last_ended_at == first.info().ended_at

    first.delete()
    client.add_task("jobs").cancel()
    client.add_schedule("s 1", every=60, queue="jobs")
    assert last_run(client)[0] == "failed"


def test_a_task_that_outlives_its_schedule_leaves_nothing_of_it(client, child, harness):
    client.add_schedule("s", every=3600, queue="jobs")
    client.run_schedule("s").cancel()
    client.run_schedule("s")
    client.remove_schedule("s")
    child.succeed(child.claim())
    child.leave()
    assert harness.leftovers() == []


@pytest.mark.parametrize(
    ("verb", "expected"),
    [("later", ("cancelled", None)), ("retry", ("failed", "E: full"))],
)
def test_a_task_that_a_tick_replaces_counts_as_the_last_run(client, child, verb, expected):
    client.add_schedule("s", every=3600, queue="jobs")
    task = client.run_schedule("s")
    child.settle(child.claim(), verb, MINUTE_MS, error_at("a.py:1", "full", "a"))
    client.add_schedule("s", every=0.1, queue="jobs")
    wait_until(lambda: child.upkeep.beat() or task.status() != "scheduled")
    if verb == "retry":
        child.settle(child.claim(), "confirm")
        assert shown(client.queue("jobs").failures()) == [("a", "E: full", "a.py:1", 1)]
    assert last_run(client) == expected
    child.succeed(child.claim())
    assert last_run(client) == ("succeeded", None)
