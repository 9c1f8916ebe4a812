"""FAILED_TTL under `drain`. The contract's suite has the rest."""

import pytest

from conqueue import Conqueue, TaskFailed, testing
from conqueue.testing.contract.driver import Driver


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
