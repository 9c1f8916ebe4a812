"""The audit notices a last edit that is not run, and a document's tasks that do not take turns."""

import pytest

from tests.chaos.evidence import Act, Edit, Fault, Kind, Leftover, Note, NotedRun
from tests.chaos.findings import Problem
from tests.chaos.test_audit import problems

EDITS = [Edit("first"), Edit("second")]


def ran(version, start, end=None, *, worker="a"):
    notes = [Note(Act.GOT, "", version, start), Note(Act.RETURNED, "", None, end)]
    return NotedRun(worker, 100, 0, start, end, EDITS[version].id, notes if end else notes[:1])


def problems_of(*runs, edits=EDITS, **facts):
    return problems(edits={"d": edits}, document_runs={"d": list(runs)}, **facts)


def test_only_the_last_edit_must_run_to_its_end():
    assert problems_of(ran(1, 10, 11)) == []
    assert problems_of(ran(0, 10, 11)) == [Problem.EDIT]
    assert problems_of(ran(0, 10, 11), ran(1, 12)) == [Problem.EDIT]


def test_an_unsure_edit_may_or_may_not_replace_the_last():
    edits = [Edit("first"), Edit(None, accepted=False)]
    assert problems_of(ran(0, 10, 11), edits=edits) == []
    assert problems_of(ran(1, 10, 11), edits=edits) == []
    assert problems_of(edits=edits) == [Problem.EDIT]


def test_a_follow_up_that_still_waits_is_stuck():
    left = {"second": Leftover("documents", "waiting")}
    assert problems_of(ran(0, 10, 11), leftovers=left) == [Problem.STUCK]


def test_an_old_edit_must_not_run_after_a_new_one():
    assert problems_of(ran(1, 10, 11), ran(0, 12, 13)) == [Problem.ORDER]


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([], [Problem.OVERLAP]),
        ([Fault(Kind.WORKER_FROZEN, 10, 22, worker="a")], []),
        ([Fault(Kind.FAILOVER, 11, 14, shards={0})], []),
        ([Fault(Kind.WORKER_FROZEN, 10, 12, worker="a")], [Problem.OVERLAP]),
        ([Fault(Kind.WORKER_FROZEN, 24, 36, worker="a")], [Problem.OVERLAP]),
        ([Fault(Kind.FAILOVER, 11, 14, shards={1})], [Problem.OVERLAP]),
        ([Fault(Kind.WORKER_KILLED, 24, worker="a")], [Problem.OVERLAP]),
    ],
)
def test_only_a_lost_claim_excuses_an_overlap(faults, expected):
    assert problems_of(ran(0, 10, 23), ran(1, 21, 22, worker="b"), faults=faults) == expected
