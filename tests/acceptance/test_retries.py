"""Exceptions, retries, backoff and the failed list."""

from itertools import pairwise

import pytest

from conqueue.lib.exceptions import TaskFailed
from tests.acceptance import actions
from tests.acceptance.actions import fail, fail_at_first
from tests.support.steps import step
from tests.support.waiting import wait_until


def test_a_task_is_retried_until_it_succeeds(project, client):
    task = client.add_task("jobs", step(fail_at_first, "flaky", times=2))
    project.start_worker(RETRY_BACKOFF=(0.01, 0.05))
    assert task.result(timeout=20) == "attempt 3"


@pytest.mark.parametrize(
    ("settings", "attempts"),
    [
        ({}, 101),
        ({"RETRY_BEHAVIOUR": (True, 2)}, 3),
        ({"RETRY_BEHAVIOUR": (True, 0)}, 1),
        ({"RETRY_BEHAVIOUR": (False, 5)}, 1),
        ({"RETRY_BEHAVIOUR": (True, 5), "options": {"retries": 1}}, 2),
    ],
)
def test_a_task_fails_when_its_retries_are_spent(project, client, ledger, settings, attempts):
    task = client.add_task("jobs", step(fail, "doomed"))
    project.drain(RETRY_BACKOFF=(0, 0), **settings)
    assert (task.status(), task.info().attempts) == ("failed", attempts)
    assert ledger.counts("start") == {"doomed": attempts}


def test_a_failed_task_stays_whole_with_its_first_and_last_four_errors(project, client):
    payload = step(fail_at_first, "doomed", times=99)
    task = client.add_task("jobs", payload)
    project.drain(RETRY_BEHAVIOUR=(True, 9), RETRY_BACKOFF=(0, 0), RESULT_TTL=0)
    [failed] = client.queue("jobs").tasks(status="failed")
    info = failed.info()
    assert (failed.id, info.queue, info.data) == (task.id, "jobs", payload)
    assert [(error.attempt, error.message) for error in info.errors] == [
        (attempt, f"attempt {attempt} broke") for attempt in (1, 7, 8, 9, 10)
    ]
    assert len(client.queue("jobs")) == 0


@pytest.mark.parametrize("in_children", [True, False])
def test_any_exception_is_an_ordinary_failure(project, client, ledger, in_children):
    errors = ["ValueError", "SystemExit", "KeyboardInterrupt", "GeneratorExit", "StopIteration"]
    tasks = client.add_tasks("jobs", [step(fail, error, error=error) for error in errors])
    project.drain(
        USE_MULTI_PROCESSING=in_children,
        POOLSIZE_PER_WORKER=1,
        RETRY_BEHAVIOUR=(True, 1),
        RETRY_BACKOFF=(0, 0),
    )
    for error, task in zip(errors, tasks, strict=True):
        with pytest.raises(TaskFailed, match="it broke") as raised:
            task.result(timeout=5)
        assert (raised.value.status, raised.value.error.type) == ("failed", error)
        assert "actions.py" in raised.value.traceback
    assert ledger.counts("start") == dict.fromkeys(errors, 2)
    assert len({entry.pid for entry in ledger.entries("start")}) == 1


def test_awkward_error_messages_are_stored(project, client):
    huge = client.add_task("jobs", step(fail, "huge", message="é" * 500_000))
    odd = client.add_task("jobs", step(actions.fail_with_a_lone_surrogate, "odd"))
    project.drain(RETRY_BEHAVIOUR=(False, 0))
    [huge_error], [odd_error] = huge.info().errors, odd.info().errors
    assert (huge_error.type, odd_error.type) == ("ValueError", "ValueError")
    assert "ééé" in huge_error.message
    assert len((huge_error.message + huge_error.traceback).encode()) <= 16 * 1024
    assert "bad name" in odd_error.message


def test_waits_double_up_to_the_longest(project, client, ledger):
    task = client.add_task("jobs", step(fail_at_first, "flaky", times=6))
    project.start_worker(RETRY_BACKOFF=(0.2, 0.8))
    assert task.result(timeout=20) == "attempt 7"
    waits = [b.at - a.at for a, b in pairwise(ledger.entries("start"))]
    for wait, longest in zip(waits, [0.2, 0.4, 0.8, 0.8, 0.8, 0.8], strict=True):
        # Jitter takes off up to a quarter. The margin above is for a busy machine.
        assert longest * 0.75 - 0.01 <= wait < longest + 2


def test_a_retry_on_an_idle_worker_does_not_wait_for_a_poll(project, client, ledger):
    task = client.add_task("jobs", step(fail_at_first, "flaky", times=15))
    project.start_worker(RETRY_BACKOFF=(0.1, 0.1))
    task.result(timeout=20)
    waits = sorted(b.at - a.at for a, b in pairwise(ledger.entries("start")))
    # A busy machine delays some of them; a poll would delay nearly all.
    assert 0.09 <= waits[0] <= waits[3] < 0.1 + 0.05


def test_a_task_that_waits_to_retry_holds_no_child(project, client):
    waiting = client.add_task("jobs", step(fail, "waiting"))
    following = client.add_task("jobs", "following")
    project.drain(POOLSIZE_PER_WORKER=1, options={"backoff": (600, 600)})
    assert (waiting.status(), following.status()) == ("scheduled", "succeeded")
    assert waiting.info().attempts == 1


def test_a_retry_outlives_the_worker_that_scheduled_it(project, client):
    task = client.add_task("jobs", step(fail_at_first, "flaky", times=1))
    first = project.start_worker(RETRY_BACKOFF=(4, 4))
    wait_until(lambda: task.status() == "scheduled")
    first.kill_all()
    project.start_worker()
    assert task.result(timeout=20) == "attempt 2"


def test_crashes_are_counted_apart_from_retries(project, client):
    task = client.add_task("jobs", step(actions.die_then_fail_then_succeed, "unlucky"))
    project.start_worker(CRASH_RETRIES=1, RETRY_BEHAVIOUR=(True, 1), RETRY_BACKOFF=(0, 0))
    assert task.result(timeout=20) == "attempt 3"
