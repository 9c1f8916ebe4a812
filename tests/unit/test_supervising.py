"""The supervisor's small parts, with no Redis."""

import logging
import multiprocessing
import os

import pytest

from conqueue import StoreError
from conqueue.lib.outcomes import Outcome, Report
from conqueue.store.redis.connection.errors import Refusal
from conqueue.store.redis.errands import Errands
from conqueue.store.redis.upkeep import Release
from conqueue.worker.child.crowd import Crowd
from conqueue.worker.journal import new_shared_file
from conqueue.worker.supervisor.troubles import Troubles


def report(lease, claim, count=1):
    outcomes = [Outcome(b"\x01%d" % number, "retry", 1, b"{}") for number in range(count)]
    return Report(0, claim, 0, [], outcomes, lease)


def sent(call):
    reports = [(one["lease"], one["claim"], one["outcomes"]) for one in call.inputs["reports"]]
    return reports, [release.lease for release in call.inputs["releases"]]


def test_errands_go_in_one_call_and_do_not_pile_up():
    errands = Errands(0)
    for claim in range(1000):
        for lease in "ab":
            errands.settle(lease, [report(lease, claim)])
    errands.release(Release("a"))
    call, done = errands.next_call()
    assert sent(call) == ([("a", 999, 1), ("b", 999, 1)], ["a"])
    errands.settle("b", [report("b", 1000)])  # while that call is on its way
    done(1)
    assert sent(errands.next_call()[0]) == ([("b", 1000, 1)], [])


def test_no_lease_ends_before_all_its_outcomes_have_arrived():
    errands, outcomes = Errands(0), 0
    errands.settle("a", [report("a", 1, count=600)])
    errands.release(Release("a"))
    while errands:
        call, done = errands.next_call()
        [(_, _, count)], releases = sent(call)
        outcomes += count
        assert releases == (["a"] if outcomes == 600 else []) and errands.ending_leases() == ["a"]
        done(len(releases))


def test_a_trouble_is_logged_once_and_so_is_its_end(caplog):
    caplog.set_level(logging.INFO)
    troubles = Troubles(logging.getLogger("troubles"), "host:1")
    for source in range(32):
        troubles.note(source, StoreError(f"Unreachable, in way {source}."))
    assert (str(troubles.lasting(0)), troubles.lasting(60)) == ("Unreachable, in way 0.", None)
    for source in range(32):
        troubles.note(source, Refusal("No LPOP."))
    for source in range(32):
        troubles.note(source, None)
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR", "INFO"]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_crowd_has_as_many_places_as_its_size_and_a_smaller_one_shuts_them_out():
    descriptor, fork = new_shared_file(), multiprocessing.get_context("fork")

    def another_child_can_join(size):
        child = fork.Process(target=lambda: os._exit(Crowd(descriptor).join(size)))
        child.start(), child.join()
        return child.exitcode == 1

    ours = Crowd(descriptor)
    assert ours.join(2) and another_child_can_join(2) and not another_child_can_join(1)
    assert ours.join(1) and not another_child_can_join(8)
    ours.leave()
    assert another_child_can_join(1)
    os.close(descriptor)
