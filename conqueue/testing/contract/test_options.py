import re
from datetime import UTC, datetime, timedelta

import pytest

from conqueue import ConfigError, PayloadError, TaskFailed, TaskNotFound
from conqueue.testing.contract.driver import DEATH, payloads

HOUR_MS = 3_600_000


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"dealy": 1}, ConfigError, "did you mean 'delay'"),
        ({"at": datetime(2030, 1, 1)}, ConfigError, "naive"),
        ({"expires": datetime(2030, 1, 1)}, ConfigError, "naive"),
        ({"delay": -1}, ConfigError, "delay is -1"),
        ({"delay": 1, "at": datetime.now(UTC)}, ConfigError, "not both"),
        ({"task_id": "a\nb"}, ConfigError, "printable"),
        ({"unique": 7.5}, ConfigError, "unique is 7.5"),
        ({"meta": {"at": datetime.now(UTC)}}, PayloadError, "meta['at']"),
        ({"allow_failure": True}, ConfigError, "depends_on"),
        ({"depends_on": ["nobody"]}, TaskNotFound, "'nobody'"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_stored(
    client, child, harness, options, error, complaint
):
    with pytest.raises(error, match=re.escape(complaint)):
        client.add_task("jobs", 1, **options)
    child.leave()
    assert harness.leftovers() == []


def test_an_own_id_is_added_once_while_it_can_be_looked_up(client, child):
    task = client.add_task("jobs", "first", task_id="order 7/ü")
    assert client.add_task("jobs", "second", task_id="order 7/ü") == task
    batch = child.claim(9)
    assert payloads(batch) == ["first"]
    child.succeed(batch, "done")
    assert client.add_task("jobs", "third", task_id=task.id).result() == "done"


def test_delayed_tasks_keep_their_order_and_at_front_goes_ahead(client, child):
    at = datetime.now(UTC) + timedelta(minutes=5)
    tasks = client.add_tasks("jobs", range(20), at=at)
    client.add_task("jobs", "plain")
    client.add_tasks("jobs", ["a", "b"], at_front=True)
    assert abs(tasks[0].info().due_at - at) < timedelta(milliseconds=2)
    assert list(client.queue("jobs").tasks("scheduled")) == tasks
    assert payloads(child.claim(99)) == ["a", "b", "plain"]
    child.catch_up(skip_ms=HOUR_MS)
    assert payloads(child.claim(99)) == list(range(20))


@pytest.mark.parametrize("options", [{}, {"delay": 600}])
def test_a_task_that_has_not_started_expires(client, child, options):
    task = client.add_task("jobs", 1, expires=60, **options)
    child.catch_up(skip_ms=HOUR_MS)
    assert (task.status(), child.claim()) == ("expired", None)


def test_a_task_expires_at_its_claim_but_not_once_it_has_started(client, child):
    late = client.add_task("jobs", 1, expires=datetime.now(UTC) - timedelta(seconds=1))
    started = client.add_task("jobs", 2, expires=60)
    child.settle(child.claim(9), "retry", 120_000)
    child.catch_up(skip_ms=HOUR_MS)
    assert (late.status(), started.status()) == ("expired", "queued")


@pytest.mark.parametrize("ending", ["success", "failure", "crash", "cancel", "purge", "expiry"])
def test_a_unique_string_is_free_again_however_its_task_ends(client, child, ending):
    task = client.add_task("jobs", 1, unique="u", expires=60)
    assert client.add_task("jobs", 2, unique="u") == task
    assert client.add_task("other", 2, unique="u") != task
    if ending == "success":
        child.succeed(child.claim())
    elif ending == "failure":
        child.settle(child.claim(), "fail")
    elif ending == "crash":
        for _ in range(2):
            child.settle(child.claim(), "crash", body=DEATH)
    elif ending == "cancel":
        task.cancel()
    elif ending == "purge":
        client.queue("jobs").purge()
    else:
        child.catch_up(skip_ms=HOUR_MS)
    assert client.add_task("jobs", 3, unique="u") != task


def test_an_id_that_is_added_again_after_a_cancel_runs_once_at_its_new_time(client, child):
    client.add_tasks("jobs", range(1100))
    task = client.add_task("jobs", "old", task_id="mine", result_ttl=0)
    client.add_tasks("jobs", range(1100))  # so that it is far from both ends
    assert task.cancel()
    client.add_task("jobs", "new", task_id="mine", delay=600)
    while batch := child.claim(1000):
        assert not {"old", "new"} & set(payloads(batch))
    child.catch_up(skip_ms=HOUR_MS)
    assert payloads(child.claim(9)) == ["new"]


def test_a_cancelled_task_stays_cancelled_whatever_its_child_reports(client, child, harness):
    tasks = client.add_tasks("jobs", range(3))
    batch = child.claim(3)
    assert tasks[1].cancel() and not tasks[1].cancel()
    child.catch_up()
    assert child.upkeep.cancelled(child.lease) == {(batch.claim, tasks[1].id)}
    with pytest.raises(TaskFailed, match="was cancelled"):
        tasks[1].result()
    child.succeed(batch)
    assert [task.status() for task in tasks] == ["succeeded", "cancelled", "succeeded"]
    assert not tasks[0].cancel()
    child.leave()
    assert harness.leftovers() == []


def test_a_paused_queue_is_not_claimed_and_says_so(client, child):
    queue, task = client.queue("jobs"), client.add_task("jobs", 1)
    queue.pause()
    assert (child.claim(), child.catch_up().has_work) == (None, False)
    assert (queue.stats().paused, task.info().waiting_for) == (True, "its paused queue")
    queue.resume()
    assert payloads(child.claim()) == [1]


def test_failed_tasks_are_retried_singly_by_error_or_all_with_fresh_budgets(client, child):
    queue, tasks = client.queue("jobs"), client.add_tasks("jobs", range(300))
    for _ in range(2):
        batch = child.claim(150)
        child.settle(batch, "fail", body=DEATH, only=slice(0, None, 2))
        child.settle(batch, "fail")
    assert tasks[1].retry() and not tasks[1].retry()
    assert tasks[3].delete() and not tasks[5].cancel()
    assert queue.retry_failed(error="processdied: KILL") == 150
    assert list(queue.tasks("failed")) == tasks[5::2]
    assert (queue.retry_failed(), len(queue)) == (148, 299)
    details = child.claim().details[0]
    assert (details.attempt, details.failures) == (2, 0)


def test_a_purge_leaves_only_what_runs(client, child, harness):
    running, _ = client.add_tasks("jobs", [1, 2])
    batch = child.claim()
    child.settle(child.claim(), "fail")
    client.add_tasks("jobs", range(300))
    client.add_task("jobs", 3, depends_on=client.add_task("jobs", 4, delay=60, unique="u"))
    harness.push_raw("jobs", "raw") if harness.takes_raw_pushes else client.add_task("jobs")
    assert client.queue("jobs").purge() == 304
    child.succeed(batch, "done")
    assert running.result() == "done"
    child.catch_up(skip_ms=HOUR_MS)
    child.leave()
    assert harness.leftovers() == []


def test_a_task_with_no_handler_fails_after_an_hour_with_no_attempt(client, child, harness):
    task = client.add_task("jobs", 1)
    child.settle(child.claim(), "unhandled")
    assert task.info().waiting_for == "a worker that has its handler"
    harness.backdate(task, "unhandled_since", HOUR_MS)
    child.catch_up(skip_ms=HOUR_MS)
    child.settle(child.claim(), "unhandled")
    assert (task.status(), task.info().attempts) == ("failed", 0)


def test_a_long_bulk_add_at_the_front_keeps_its_order(client):
    last = client.add_task("jobs", "last")
    tasks = client.add_tasks("jobs", range(600), at_front=True)
    assert list(client.queue("jobs").tasks()) == [*tasks, last]
    assert [task.info().data for task in tasks[::200]] == [0, 200, 400]


def test_a_cancelled_task_is_kept_for_its_queues_result_ttl(app, client):
    app.reconfigure(RESULT_TTL=0, QUEUES={"jobs": {"result_ttl": 600}})
    task = client.add_task("jobs", 1)
    assert (task.cancel(), task.status()) == (True, "cancelled")


def test_an_empty_status_purges_nothing(client):
    client.add_task("jobs", 1)
    with pytest.raises(ConfigError, match="status is ''"):
        client.queue("jobs").purge("")


@pytest.mark.parametrize("payload", [1, "x" * 5000], ids=["small", "large"])
def test_a_task_whose_time_ran_out_while_it_was_claimed_expires_when_handed_back(
    client, child, payload
):
    task = client.add_task("jobs", payload, expires=60)
    batch = child.claim()
    child.catch_up(120_000)
    assert task.status() == "running"
    child.settle(batch, "hand_back")
    child.catch_up(120_000)
    assert task.status() == "expired"
