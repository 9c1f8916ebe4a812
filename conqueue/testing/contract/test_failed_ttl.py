"""FAILED_TTL deletes failed tasks as `delete()` does."""

import pytest

from conqueue import TaskNotFound
from conqueue.lib.outcomes import describe_error
from conqueue.testing.contract.driver import Driver

HOUR_MS = 3_600_000


def age(harness, tasks, ms=2 * HOUR_MS):
    for task in tasks:
        harness.backdate(task, "ended", ms)


def tidy(app, queues=("jobs",)):
    Driver(app, "tidy.1", queues, failed_ttl=HOUR_MS / 1000).leave()


def test_old_failures_go_with_their_groups_and_ids(app, client, child, harness):
    queue = client.queue("jobs")
    old = client.add_task("jobs", task_id="own", unique="u", key="k")
    child.settle(child.claim(), "fail", body=describe_error("KeyError", "old"))
    recent = client.add_task("jobs")
    child.settle(child.claim(), "fail")
    age(harness, [old])
    age(harness, [recent], HOUR_MS - 60_000)
    outcomes = queue.activity().outcomes

    tidy(app, ["other"])
    assert queue.stats().failed == 2
    tidy(app)
    with pytest.raises(TaskNotFound):
        old.status()
    assert (list(queue.tasks("failed")), queue.stats().failed) == ([recent], 1)
    assert [(group.last_task_id, group.count) for group in queue.failures()] == [(recent.id, 1)]
    assert queue.activity().outcomes == outcomes
    assert client.add_task("jobs", task_id="own", unique="u", key="k").is_new


def test_the_time_counts_from_the_last_failure(app, client, child, harness):
    again, once, running = client.add_tasks("jobs", range(3))
    child.settle(child.claim(3), "fail")
    age(harness, [again, once, running])
    again.retry()
    child.settle(child.claim(), "fail")
    running.retry()
    tidy(app)
    assert (list(client.queue("jobs").tasks("failed")), running.status()) == ([again], "queued")


def test_many_go_and_leave_nothing(app, client, child, harness):
    tasks = client.add_tasks("jobs", range(299))
    tasks.append(client.add_task("jobs", depends_on=tasks[0]))
    while batch := child.claim(299):
        child.settle(batch, "fail")
    age(harness, tasks)
    tidy(app)
    assert client.queue("jobs").stats().failed == 0
    child.leave()
    assert harness.leftovers() == []
