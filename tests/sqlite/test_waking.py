"""Idle children are woken through pipes, and only when there is something for them."""

from conqueue import Conqueue
from conqueue.testing.contract.driver import Driver


def is_rung(child):
    return child.session._doorbell.silence()


def test_a_beat_wakes_its_own_child_before_those_of_a_worker_that_may_be_dead(store_url):
    app = Conqueue(STORE=store_url)
    living, dead = Driver(app, "living.1"), Driver(app, "dead.1")
    assert [child.claim() for child in (living, dead, dead.sibling())] == [None] * 3
    app.client().add_task("jobs")
    assert (is_rung(living), is_rung(dead)) == (False, True)
    living.catch_up()
    assert is_rung(living)


def test_nobody_is_woken_while_a_rate_is_used_up(store_url):
    app = Conqueue(STORE=store_url)
    child = Driver(app, "worker.1", limits={"jobs": {"rate": (1, 60_000)}})
    app.client().add_tasks("jobs", range(2))
    child.succeed(child.claim())
    assert child.claim() is None
    app.client().add_task("jobs")
    assert (child.catch_up().has_work, is_rung(child)) == (True, False)
