"""The audit notices an item that gets another's result, or pays for another's fault."""

import pytest

from tests.chaos.batches.handlers import ITEM_QUEUE, POISONS, result_of
from tests.chaos.evidence import Fault, Kind, Leftover
from tests.chaos.findings import Problem
from tests.chaos.test_audit import problems, ran


def item(*runs, vice=None):
    return list(runs), {"queue": ITEM_QUEUE, "vice": vice}


def failed(*errors):
    return {str(n): Leftover(ITEM_QUEUE, "failed", error) for n, error in enumerate(errors)}


def test_each_item_has_its_own_result():
    items = item(ran(10, 11)), item(ran(10, 11))
    assert problems(*items, results={0: result_of(0), 1: result_of(1)}) == []
    assert problems(*items, results={0: result_of(1), 1: result_of(0)}) == [Problem.RESULT] * 2
    assert problems(*items, results={0: result_of(0)}) == [Problem.RESULT]


@pytest.mark.parametrize("vice", POISONS)
def test_a_poison_item_must_fail(vice):
    poison, error = item(ran(10), vice=vice), "Crashed" if vice == "crash" else "Poisoned: 0"
    assert problems(poison, leftovers=failed(error)) == []
    assert Problem.RESULT in problems(poison, results={0: result_of(0)})


def test_no_number_of_faults_excuses_a_failure_with_anothers_error():
    runs = [ran(10 + pid, pid=pid) for pid in range(4)]
    kills = [Fault(Kind.CHILD_KILLED, run.start, worker="a", pid=run.pid) for run in runs]
    assert problems(item(*runs), faults=kills, leftovers=failed("Crashed")) == []
    assert problems(item(*runs), faults=kills, leftovers=failed("Poisoned: 7")) == [Problem.RESULT]


def test_an_item_may_run_again_after_anothers_crash_but_not_fail():
    runs = [ran(10 + pid, pid=pid) for pid in range(4)]
    poison, innocent = item(*runs, vice="crash"), item(*runs, ran(15, 16, pid=9))
    assert problems(poison, innocent, leftovers=failed("Crashed"), results={1: result_of(1)}) == []
    assert problems(poison, item(*runs), leftovers=failed("Crashed", "Crashed")) == [Problem.FAILED]
