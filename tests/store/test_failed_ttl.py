"""FAILED_TTL deletes failed tasks as `delete()` does."""

import pytest

from conqueue import Conqueue, TaskFailed, TaskNotFound, testing
from conqueue.lib.outcomes import describe_error
from tests.store.driver import Driver

HOUR_MS = 3_600_000


def age(child, tasks, ms=2 * HOUR_MS):
    for task in tasks:
        child.redis("HINCRBY", f"conqueue#task:{task.id}", "ended", -ms)


def tidy(child, queues=("jobs",)):
    return child.upkeep(old_failures={"queues": queues, "ttl_ms": HOUR_MS})


def test_old_failures_go_with_their_groups_and_ids(client, child):
    queue = client.queue("jobs")
    old = client.add_task("jobs", task_id="own", unique="u", key="k")
    child.settle(child.claim(), "fail", body=describe_error("KeyError", "old"))
    recent = client.add_task("jobs")
    child.settle(child.claim(), "fail")
    age(child, [old])
    age(child, [recent], HOUR_MS - 60_000)
    outcomes = queue.activity().outcomes

    tidy(child, ["other"])
    assert queue.stats().failed == 2
    tidy(child)
    with pytest.raises(TaskNotFound):
        old.status()
    assert (list(queue.tasks("failed")), queue.stats().failed) == ([recent], 1)
    assert [(group.last_task_id, group.count) for group in queue.failures()] == [(recent.id, 1)]
    assert queue.activity().outcomes == outcomes
    assert client.add_task("jobs", task_id="own", unique="u", key="k").is_new


def test_the_time_counts_from_the_last_failure(client, child):
    again, once, running = client.add_tasks("jobs", range(3))
    child.settle(child.claim(3), "fail")
    age(child, [again, once, running])
    again.retry()
    child.settle(child.claim(), "fail")
    running.retry()
    tidy(child)
    assert (list(client.queue("jobs").tasks("failed")), running.status()) == ([again], "queued")


def test_many_go_in_bounded_steps_and_leave_nothing(client, child):
    tasks = client.add_tasks("jobs", range(299))
    tasks.append(client.add_task("jobs", depends_on=tasks[0]))
    child.settle(child.claim(299), "fail")
    age(child, tasks)
    found = tidy(child)
    assert (found.more_old_failures, found.next_timer_ms) == (True, 0)
    assert client.queue("jobs").stats().failed == 50
    assert not tidy(child).more_old_failures
    child.leave()
    assert child.leftovers() == []


@pytest.mark.parametrize(("ttl", "left"), [(3600, 1), (0, 0)])
def test_drain_deletes_what_is_due_and_does_not_skip_ahead_to_the_rest(ttl, left):
    with testing.in_memory(Conqueue(FAILED_TTL=ttl)) as app:
        child = Driver(app, "worker.1")
        app.client().add_task("jobs")
        child.settle(child.claim(), "fail")
        child.leave()
        testing.drain(app)
        assert app.client().queue("jobs").stats().failed == left


def test_it_does_not_hide_a_failure_from_drain():
    with testing.in_memory(Conqueue(FAILED_TTL=0)) as app:
        app.worker().register_task("jobs", int, retries=0)
        app.client().add_task("jobs", "no number")
        with pytest.raises(TaskFailed, match="ValueError"):
            testing.drain(app)
