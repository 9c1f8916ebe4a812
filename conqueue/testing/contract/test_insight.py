import pytest

from conqueue.lib.outcomes import describe_error
from conqueue.testing.contract.driver import successes


def fail_with(client, child, *messages):
    tasks = client.add_tasks("jobs", messages)
    for message in messages:
        child.settle(child.claim(), "fail", body=describe_error(*message.split(": ", 1)))
    return tasks


@pytest.mark.parametrize(
    ("messages", "patterns"),
    [
        (["E: user 7 is gone", "E: user 4821 is gone"], ["E: user … is gone"]),
        (["E: can't read 'a b'", "E: can't read 'c'"], ["E: can't read '…'"]),
        (["E: https://a.example/x timed out", "E: http://b timed out\nmore"], ["E: … timed out"]),
        (["KeyError: 'id'", "KeyError: 'name'"], ["KeyError: 'id'", "KeyError: 'name'"]),
        (["E: status 404", "E: status 503"], ["E: status 404", "E: status 503"]),
        (["E: " + "é" * 400, "F: "], ["E: " + "é" * 148, "F"]),
    ],
)
def test_failures_are_grouped_by_what_their_errors_share(client, child, messages, patterns):
    fail_with(client, child, *messages)
    groups = client.queue("jobs").failures()
    assert sorted(group.error for group in groups) == patterns
    assert sum(group.count for group in groups) == 2


def test_a_group_is_listed_retried_and_deleted_alone(client, child, harness):
    queue, tasks = client.queue("jobs"), fail_with(client, child, "A: 1", "B: 1", "A: 2", "C: 1")
    a, b, c = sorted(queue.failures(), key=lambda group: group.error)
    assert (a.first_at, a.last_at) == (tasks[0].info().ended_at, tasks[2].info().ended_at)
    assert {info.id for info in queue.page("failed", group=a.id)} == {tasks[0].id, tasks[2].id}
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
    assert (first.error, first.count, first.last_task_id) == ("A: try …", 3, task.id)
    assert len(child.store.errors("jobs", 1000, retried=True)) == 50
