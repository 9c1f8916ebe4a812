"""The audit notices each kind of problem, and blames the product for nothing else."""

import pytest

from tests.chaos.audit import audit
from tests.chaos.evidence import Added, Evidence, Fault, Kind, Leftover, LostLease, Run
from tests.chaos.findings import Problem
from tests.chaos.marks import MARK, read_runs


def ran(start, end=None, *, worker="a", pid=100, shard=0):
    return Run(worker, pid, shard, start, end)


def ran_elsewhere(start):
    return ran(start, start + 0.1, worker="b", pid=200)


def history(*tasks, **facts):
    """Each task is its runs, or its runs and the fields of its `Added`. Its id is its number."""
    evidence = Evidence(began=0, ended=200, **facts)
    for number, task in enumerate(tasks):
        runs, fields = task if isinstance(task, tuple) else (task, {})
        evidence.tasks[number] = Added(**{"queue": "plain", "at": 1, "id": str(number), **fields})
        if runs:
            evidence.runs[number] = runs
    return evidence


def problems(*tasks, **facts):
    return [kind for kind, _ in audit(history(*tasks, **facts)).problems]


def left(status, *numbers):
    return {str(number): Leftover("plain", status) for number in numbers}


def test_the_ledger_gives_each_tasks_runs_in_order(tmp_path):
    (tmp_path / "b.200.marks").write_bytes(MARK.pack(7, 0, 3, 20) + MARK.pack(7, 1, 3, 21))
    (tmp_path / "a.100.marks").write_bytes(MARK.pack(7, 0, 3, 10))
    assert read_runs(tmp_path) == {7: [Run("a", 100, 3, 10), Run("b", 200, 3, 20, 21)]}


def test_a_task_is_lost_only_if_its_add_returned():
    assert problems([ran(10, 11)], ([], {"accepted": False})) == []
    assert problems([], [ran(10)]) == [Problem.LOST] * 2


def test_a_task_that_is_still_listed_is_stuck_even_if_it_ran():
    assert problems([ran(10, 11)], leftovers=left("running", 0)) == [Problem.STUCK]
    assert problems(leftovers=left("queued", 5)) == [Problem.STUCK]


@pytest.mark.parametrize("vice", ["crash", "hang"])
def test_a_bad_task_must_fail(vice):
    task = ([ran(10), ran(11, pid=101)], {"vice": vice})
    assert problems(task, leftovers=left("failed", 0)) == []
    assert problems(task, leftovers=left("queued", 0)) == [Problem.STUCK]
    assert problems(task) == [Problem.LOST]


@pytest.mark.parametrize(
    "fault",
    [
        Fault(Kind.CHILD_KILLED, 11, worker="a", pid=100),
        Fault(Kind.WORKER_KILLED, 11, worker="a"),
        Fault(Kind.WORKER_FROZEN, 11, 23, worker="a"),
        Fault(Kind.FAILOVER, 11, 14, shards={0}),
        Fault(Kind.COMMAND_REFUSED, 11, 23),
        Fault(Kind.MACHINE_STALLED, 11, 23),
    ],
)
def test_these_explain_a_repeat(fault):
    assert problems([ran(10, 10.1), ran_elsewhere(24)], faults=[fault]) == []


@pytest.mark.parametrize(
    "fault",
    [
        Fault(Kind.CHILD_KILLED, 11, worker="a", pid=101),
        Fault(Kind.CHILD_KILLED, 20, worker="a", pid=100),
        Fault(Kind.WORKER_KILLED, 11, worker="c"),
        Fault(Kind.WORKER_FROZEN, 11, 13, worker="a"),
        Fault(Kind.FAILOVER, 11, 14, shards={1}),
        Fault(Kind.COMMAND_REFUSED, 11, 13),
        Fault(Kind.CHANNELS_REFUSED, 11, 23),
        Fault(Kind.REDIS_RESTARTED, 11, 23),
        Fault(Kind.LOG_STALLED, 11, 23, worker="a"),
        Fault(Kind.DEPLOY, 11, 15, worker="a"),
        Fault(Kind.CONNECTIONS_DROPPED, 10.1),
    ],
)
def test_these_explain_no_repeat(fault):
    assert problems([ran(10, 10.1), ran_elsewhere(24)], faults=[fault]) == [Problem.REPEAT]


def test_an_outage_keeps_an_outcome_unsafe():
    faults = [Fault(Kind.REDIS_RESTARTED, 10, 22), Fault(Kind.WORKER_KILLED, 21, worker="a")]
    assert problems([ran(10, 10.1), ran_elsewhere(32)], faults=faults) == []


def test_a_worker_that_stops_in_an_outage_may_leave_tasks_and_leases_behind():
    faults = [Fault(Kind.REDIS_RESTARTED, 10, 12), Fault(Kind.DEPLOY, 9, 11, worker="a")]
    lost = [LostLease("a", "a.1", 0, 20)]
    assert problems([ran(10, 10.1), ran_elsewhere(21)], faults=faults, lost_leases=lost) == []


def test_a_frozen_worker_may_start_its_task_after_the_rerun():
    frozen = Fault(Kind.WORKER_FROZEN, 10, 22, worker="a")
    assert problems([ran_elsewhere(21), ran(22, 22.1)], faults=[frozen]) == []


def test_a_crash_explains_only_what_ran_in_its_process_at_that_time():
    crash, failed = ([ran(20)], {"vice": "crash"}), left("failed", 0)
    assert problems(crash, [ran(19.9), ran_elsewhere(21)], leftovers=failed) == []
    for earlier in (ran(19.9, pid=101), ran(10, 11)):
        assert problems(crash, [earlier, ran_elsewhere(21)], leftovers=failed) == [Problem.REPEAT]


@pytest.mark.parametrize("vice", ["fork", "huge", "hang"])
def test_other_bad_tasks_explain_no_repeat(vice):
    bad = ([ran(20, 20.1)], {"vice": vice})
    assert problems(bad, [ran(19.9), ran_elsewhere(21)]) == [Problem.REPEAT]


@pytest.mark.parametrize(("kills", "expected"), [(3, [Problem.FAILED]), (4, [])])
def test_an_innocent_task_may_fail_once_faults_have_used_up_its_retries(kills, expected):
    runs = [ran(10 + n, pid=n) for n in range(kills)]
    faults = [Fault(Kind.CHILD_KILLED, 10.5 + n, worker="a", pid=n) for n in range(kills)]
    dependent = ([], {"parents": (0,)})
    assert problems(runs, dependent, faults=faults, leftovers=left("failed", 0, 1)) == expected


def test_crashes_beside_an_innocent_task_use_up_none_of_its_retries():
    crash = ([ran(10.5 + n, pid=n) for n in range(4)], {"vice": "crash"})
    innocent = [ran(10 + n, pid=n) for n in range(4)]
    assert problems(crash, innocent, leftovers=left("failed", 0, 1)) == [Problem.FAILED]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault(Kind.WORKER_KILLED, 10, worker="a"), []),
        (Fault(Kind.WORKER_FROZEN, 10, 22, worker="a"), []),
        (Fault(Kind.REDIS_RESTARTED, 10, 22), []),
        (Fault(Kind.COMMAND_REFUSED, 10, 22), []),
        (Fault(Kind.MACHINE_STALLED, 10, 19), []),
        (Fault(Kind.WORKER_KILLED, 19, worker="a"), [Problem.LEASE]),
        (Fault(Kind.WORKER_FROZEN, 10, 12, worker="a"), [Problem.LEASE]),
        (Fault(Kind.WORKER_FROZEN, 10, 22, worker="b"), [Problem.LEASE]),
        (Fault(Kind.CHILD_KILLED, 10, worker="a", pid=100), [Problem.LEASE]),
        (Fault(Kind.LOG_STALLED, 8, 23, worker="a"), [Problem.LEASE]),
        (Fault(Kind.DEPLOY, 8, 10, worker="a"), [Problem.LEASE]),
    ],
)
def test_only_a_fault_that_kept_a_worker_from_renewing_explains_a_lost_lease(fault, expected):
    lost = [LostLease("a", "a.1", 0, 20), LostLease("a", "a.2", 0, 20)]
    assert problems(faults=[fault], lost_leases=lost) == expected


def test_a_recovery_has_a_lease_and_5_seconds_from_when_faults_pause():
    kill = Fault(Kind.WORKER_KILLED, 11, worker="a")
    late = [ran(10), ran_elsewhere(27)]
    assert problems([ran(10), ran_elsewhere(25.9)], faults=[kill]) == []
    assert problems(late, faults=[kill]) == [Problem.RECOVERY]
    assert problems(late, faults=[kill, Fault(Kind.CONNECTIONS_DROPPED, 13)]) == []
    assert problems(late, faults=[kill, Fault(Kind.CONNECTIONS_DROPPED, 26.5)]) == [
        Problem.RECOVERY
    ]


def test_a_task_that_was_claimed_and_had_not_started_must_recover_too():
    kill = Fault(Kind.WORKER_KILLED, 11, worker="a", held=frozenset({"0"}))
    assert problems([ran_elsewhere(27)], [ran_elsewhere(27)], faults=[kill]) == [Problem.RECOVERY]


def test_a_slow_machine_lengthens_a_recovery_within_bounds():
    kill, busy = Fault(Kind.WORKER_KILLED, 11, worker="a"), list(range(60))
    late = [ran(10), ran_elsewhere(28)]
    assert problems(late, faults=[kill, Fault(Kind.MACHINE_STALLED, 20, 23)]) == []
    assert problems(late, faults=[kill], busy_seconds=busy) == []
    far_too_late = [ran(10), ran_elsewhere(32)]
    assert problems(far_too_late, faults=[kill], busy_seconds=busy) == [Problem.RECOVERY]


def test_a_task_may_not_start_before_its_parent_or_its_turn():
    assert problems([ran(10, 12)], ([ran(11, 13)], {"parents": (0,)})) == [Problem.ORDER]
    line = {"queue": "ordered", "key": "k"}
    assert problems(([ran(10, 12)], line), ([ran(11, 13)], line)) == [Problem.ORDER]
    assert problems(([ran(10, 12)], line), ([ran(12, 13)], line)) == []


def test_no_more_than_max_running_may_run_at_once():
    task = ([ran(10, 11)], {"queue": "limited"})
    assert problems(*[task] * 4) == []
    assert problems(*[task] * 5) == [Problem.LIMIT]


def test_a_problem_is_printed_with_what_it_takes_to_trace_it():
    stall = Fault(Kind.LOG_STALLED, 11, 23, worker="a")
    assert audit(history([ran(10, 10.1), ran_elsewhere(24)], faults=[stall])).details() == (
        "  PROBLEM, repeated with no fault: task 0 (0 in plain, added at 1.00) ran again at 24.00\n"
        "      10.00 to 10.10: ran on a, pid 100\n"
        "      24.00 to 24.10: ran on b, pid 200\n"
        "      11.00 to 23.00: log stalled, a\n"
    )
