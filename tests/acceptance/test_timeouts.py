"""Tasks that run too long."""

import psutil
import pytest

from conqueue.lib.exceptions import TaskFailed
from tests.acceptance.actions import deadlock_in_c, note_what_interrupts, sleep, swallow_everything
from tests.support.process import is_alive
from tests.support.steps import fast, step
from tests.support.waiting import wait_until


@pytest.mark.parametrize("limit", [{"TASK_TIMEOUT": 0.5}, {"options": {"timeout": 0.5}}])
def test_a_timeout_is_raised_in_the_handler_and_spends_a_retry(project, client, ledger, limit):
    task = client.add_task("jobs", step(note_what_interrupts, "slow"))
    project.drain(POOLSIZE_PER_WORKER=1, RETRY_BEHAVIOUR=(True, 1), RETRY_BACKOFF=(0, 0), **limit)
    assert task.status() == "failed"
    assert [error.type for error in task.info().errors] == ["TaskTimeout"] * 2
    first, second = ledger.entries("interrupted")
    assert (first.name, first.ordinary) == ("TaskTimeout", False)
    assert first.pid == second.pid


@pytest.mark.parametrize("action", [deadlock_in_c, swallow_everything])
def test_a_handler_that_ignores_its_timeout_is_killed(project, client, ledger, action):
    stuck, following = client.add_tasks("jobs", [step(action, "stuck"), "following"])
    worker = project.start_worker(POOLSIZE_PER_WORKER=1, TASK_TIMEOUT=1, RETRY_BEHAVIOUR=(False, 0))
    with pytest.raises(TaskFailed) as raised:
        stuck.result(timeout=20)
    assert raised.value.error.type == "TaskTimeout"
    assert following.result(timeout=20) == "following"
    [started] = ledger.entries("helper")
    wait_until(lambda: not is_alive(started.helper_pid), timeout=2)
    assert not psutil.pid_exists(started.pid)
    assert all(is_alive(child.pid) for child in psutil.Process(worker.pid).children())
    assert ledger.counts("start") == {"stuck": 1, "following": 1}


def test_each_task_has_the_whole_timeout(project, client):
    tasks = client.add_tasks("jobs", [step(sleep, name, seconds=0.4) for name in fast(6)])
    project.drain(POOLSIZE_PER_WORKER=1, TASK_TIMEOUT=1.5, RETRY_BEHAVIOUR=(False, 0))
    assert {task.status() for task in tasks} == {"succeeded"}
