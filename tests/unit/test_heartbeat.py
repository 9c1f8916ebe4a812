"""The heartbeat's two threads, with a real upkeep on memory://."""

import logging
import os
import threading
from contextlib import ExitStack
from uuid import uuid4

import pytest

from conqueue import Conqueue
from conqueue.store.contract import WorkerSpec
from conqueue.testing.contract.driver import Child, store_of, successes
from conqueue.worker.supervisor import heartbeat as heartbeat_module
from conqueue.worker.supervisor.heartbeat import Heartbeat
from tests.support.waiting import wait_until

SPEC = WorkerSpec(queues=("jobs",), lease_seconds=1)


@pytest.fixture
def app():
    return Conqueue(REDIS_URL=f"memory://{uuid4()}")


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def heartbeat(app, client):
    heartbeat = Heartbeat(store_of(app), SPEC, logging.getLogger("heartbeat"), burst=False)
    heartbeat.start()
    with ExitStack() as cleanup:
        cleanup.callback(heartbeat.close)
        wait_until(client.workers)
        heartbeat.stop = cleanup.close  # it may be closed only once
        yield heartbeat


@pytest.fixture
def stall(heartbeat):
    """Holds up the next beat, until the event that it gives is set."""
    stalled, may_go_on = threading.Event(), threading.Event()
    heartbeat.upkeep.beat = lambda: stalled.set() or may_go_on.wait()
    assert stalled.wait(20)
    yield may_go_on
    may_go_on.set()


def test_it_lists_the_worker_with_its_children(client, heartbeat):
    leases = [heartbeat.new_lease() for _ in range(2)]
    heartbeat.upkeep.grant(leases[0], os.getpid())
    wait_until(lambda: [one.pid for one in client.workers()[0].children] == [os.getpid(), 0])
    [worker] = client.workers()
    assert (worker.pid, worker.queues) == (os.getpid(), ["jobs"])
    assert leases == [f"{worker.id}.1", f"{worker.id}.2"]


def test_it_takes_the_supervisors_news_to_the_store(app, client, heartbeat):
    task, child = client.add_task("jobs"), Child(store_of(app), SPEC, heartbeat.new_lease())
    heartbeat.upkeep.settle(child.lease, [successes(wait_until(child.ask), "rescued")])
    wait_until(lambda: task.status() == "succeeded")


def test_leases_are_renewed_while_a_beat_hangs(heartbeat, stall):
    renew, allowances = heartbeat.upkeep.renew, []
    heartbeat.upkeep.renew = lambda seconds: renew(seconds) or allowances.append(seconds)
    wait_until(lambda: len(allowances) > 2)
    assert max(allowances) < SPEC.lease_seconds / 2 and heartbeat.fatal_error is None


def test_closing_sends_the_last_outcomes_and_signs_off(app, client, heartbeat):
    task, child = client.add_task("jobs"), Child(store_of(app), SPEC, heartbeat.new_lease())
    heartbeat.upkeep.settle(child.lease, [successes(wait_until(child.ask))])
    heartbeat.upkeep.release(child.lease)
    heartbeat.stop()
    assert (task.status(), client.workers()) == ("succeeded", [])


def test_closing_ends_both_threads(app):
    before = set(threading.enumerate())
    heartbeat = Heartbeat(store_of(app), SPEC, logging.getLogger("heartbeat"), burst=False)
    heartbeat.start()
    own = set(threading.enumerate()) - before
    heartbeat.close()
    wait_until(lambda: not any(thread.is_alive() for thread in own))
    assert (len(own), heartbeat.fatal_error) == (2, None)


def test_closing_does_not_wait_for_ever_for_a_beat(client, heartbeat, stall, monkeypatch):
    monkeypatch.setattr(heartbeat_module, "_CLOSE_SECONDS", 0.01)
    heartbeat.stop()
    assert not stall.is_set() and heartbeat.fatal_error is None


@pytest.mark.parametrize("method", ["beat", "wait", "renew"])
def test_an_error_that_ends_a_thread_is_kept_for_the_supervisor(heartbeat, method):
    error = ZeroDivisionError()

    def fail(*arguments):
        raise error

    setattr(heartbeat.upkeep, method, fail)
    assert wait_until(lambda: heartbeat.fatal_error) is error
