"""The audit notices each kind of problem, and blames the product for nothing else."""

import json

import pytest

from tests.chaos.audit import audit
from tests.chaos.durable.calls import IN_A_STEP
from tests.chaos.durable.handlers import CHILD_STEP, PAGES
from tests.chaos.durable.notes import read_noted_runs
from tests.chaos.evidence import (
    Act,
    Added,
    Evidence,
    Fault,
    Kind,
    Leftover,
    LostLease,
    Note,
    NotedRun,
    Run,
    Sent,
)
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
        Fault(Kind.LOCK_HELD, 11, 23),
        Fault(Kind.DISK_FULL, 11, 23),
        Fault(Kind.PRODUCER_KILLED, 11),
        Fault(Kind.LOG_STALLED, 11, 23, worker="a"),
        Fault(Kind.DEPLOY, 11, 15, worker="a"),
        Fault(Kind.CONNECTIONS_DROPPED, 10.1),
        Fault(Kind.REPLIES_LOST, 10, 13, worker="a"),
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


def test_a_frozen_worker_costs_others_their_leases_only_if_it_was_seen_to_hold_the_lock():
    frozen, held = Fault(Kind.WORKER_FROZEN, 10, 22, worker="c"), Fault(Kind.LOCK_HELD, 10, 22)
    lost = [LostLease("a", "a.1", 0, 20)]
    assert problems(faults=[frozen], lost_leases=lost) == [Problem.LEASE]
    assert problems(faults=[frozen, held], lost_leases=lost) == []
    assert problems([ran(9, 9.1), ran_elsewhere(23)], faults=[frozen, held]) == [Problem.REPEAT]


def test_nothing_excuses_damage_to_the_file():
    assert problems(damage=["page 7"], faults=[Fault(Kind.DISK_FULL, 1, 9)]) == [Problem.DAMAGE]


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


# Durable tasks. The one under test is named "t", and a task's id is its name.

RETURNED = (Act.RETURNED, "", None)
KILL = Fault(Kind.WORKER_KILLED, 11, worker="a")
FREEZE = Fault(Kind.WORKER_FROZEN, 10.005, 25, worker="a")
FAILOVER = Fault(Kind.FAILOVER, 11, 14, shards={0})


def noted(start, *notes, worker="a", id="t"):
    """Each note is an act, a name and a value, and comes 10 ms after the last. A number is when
    the next one comes instead.
    """
    run, at = NotedRun(worker, 100, 0, start, id=id), start
    for note in notes:
        if isinstance(note, tuple):
            run.notes.append(Note(*note, at))
        at = at + 0.01 if isinstance(note, tuple) else note
    run.end = at
    return run


def step(value, *, name="s", key="key"):
    return (Act.CALLED, name, None), (Act.STARTED, name, [value, key]), (Act.GOT, name, value)


def replayed(value):
    return (Act.CALLED, "s", None), (Act.GOT, "s", value)


def durable_problems(*runs, others=None, **facts):
    everyone = {"t": list(runs), **(others or {})}
    everyone = {name: own for name, own in everyone.items() if own}
    return problems(durable={"t": Added("durable", 1, "t")}, durable_runs=everyone, **facts)


def test_the_notes_give_each_run_even_if_a_kill_cut_them_short(tmp_path):
    lines = [
        ["t", "one", "entered", "", "03ab", 10],
        ["t", "two", "entered", "", "03ab", 11],
        ["t", "one", "got", "s", "x", 12],
        ["t", "one", "left", "", None, 13],
    ]
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    (tmp_path / "a.100.notes").write_text(text + '["t", "tw')
    first = NotedRun("a", 100, 3, 10, 13, "03ab", [Note(Act.GOT, "s", "x", 12)])
    assert read_noted_runs(tmp_path) == {"t": [first, NotedRun("a", 100, 3, 11, id="03ab")]}


def test_a_rerun_that_gets_the_saved_value_needs_no_fault():
    assert durable_problems(noted(10, *step("x")), noted(20, *replayed("x"), RETURNED)) == []


@pytest.mark.parametrize("faults", [[], [KILL], [FREEZE], [FAILOVER]])
@pytest.mark.parametrize("worker", ["a", "b"])
def test_no_fault_lets_a_later_run_start_a_saved_step(faults, worker):
    runs = noted(10, *step("x")), noted(26, *step("x"), RETURNED, worker=worker)
    assert durable_problems(*runs, faults=faults) == [Problem.SAVED_STEP]


def test_a_saved_step_may_start_only_in_a_run_that_was_cut_off_within_its_call():
    called, started, _ = step("late")
    heir = noted(21, *step("x"), RETURNED, worker="b")
    within, before = noted(10, called, 25, started), noted(10, 25, called, started)
    assert durable_problems(within, heir, faults=[FREEZE]) == []
    assert durable_problems(before, heir, faults=[FREEZE]) == [Problem.SAVED_STEP]
    assert durable_problems(within, heir) == [Problem.SAVED_STEP]


def test_only_a_fault_explains_a_second_start_of_a_step_that_was_not_saved():
    runs = noted(10, *step("x")[:2]), noted(21, *step("y"), RETURNED, worker="b")
    assert durable_problems(*runs, faults=[KILL]) == []
    assert durable_problems(*runs) == [Problem.STEP_REPEAT]
    for harmless in (Kind.DEPLOY, Kind.CONNECTIONS_DROPPED, Kind.REDIS_RESTARTED):
        assert durable_problems(*runs, faults=[Fault(harmless, 10, 12)]) == [Problem.STEP_REPEAT]


def test_every_run_gets_the_one_value_that_the_steps_function_made():
    rerun = noted(21, *replayed("y"), RETURNED)
    assert durable_problems(noted(10, *step("x")), rerun, faults=[KILL]) == [Problem.VALUE]
    assert durable_problems(noted(10, *step("y", name="other")), rerun) == [Problem.VALUE]


def test_a_step_keeps_its_idempotency_key():
    runs = noted(10, *step("x")[:2]), noted(21, *step("y", key="new"), RETURNED)
    assert durable_problems(*runs, faults=[KILL]) == [Problem.VALUE]


def test_a_waiting_task_may_be_neither_forgotten_nor_lost():
    waits = noted(10, *step("x"))
    assert durable_problems(waits, leftovers=left("waiting", "t")) == [Problem.STUCK]
    assert durable_problems(waits) == durable_problems() == [Problem.LOST]


def test_a_durable_task_that_has_ended_runs_again_only_after_a_fault():
    runs = noted(10, RETURNED), noted(21, RETURNED)
    assert durable_problems(*runs, faults=[KILL]) == []
    assert durable_problems(*runs) == [Problem.REPEAT]


def test_only_faults_since_its_last_save_may_fail_a_durable_task():
    kills = [Fault(Kind.WORKER_KILLED, 11 + n, worker=str(n)) for n in range(4)]
    facts = {"faults": kills, "leftovers": left("failed", "t")}
    runs = [noted(10 + n, worker=str(n)) for n in range(4)]
    assert durable_problems(*runs, **facts) == []
    runs[2] = noted(12, *step("x"), worker="2")
    assert durable_problems(*runs, **facts) == [Problem.FAILED]


def received(*numbers):
    return [(Act.RECEIVED, f"letter {place}", number) for place, number in enumerate(numbers)]


@pytest.mark.parametrize(
    ("numbers", "is_copy_new", "expected"),
    [
        ((1, None, 2, None), False, []),
        ((1, 2), True, [Problem.MESSAGE]),
        ((1, 2, 2), False, [Problem.MESSAGE]),
        ((2, 1), False, [Problem.MESSAGE]),
        ((2,), False, [Problem.MESSAGE]),
        ((1, None), False, [Problem.MESSAGE]),
    ],
)
def test_each_message_is_received_once_and_in_order(numbers, is_copy_new, expected):
    sent = [Sent(1, True, 2, 2), Sent(2, True, 3, 3), Sent(2, is_copy_new, 4, 4)]
    run = noted(10, *received(*numbers), RETURNED)
    assert durable_problems(run, messages={"t": sent}) == expected


def test_a_receive_that_timed_out_does_so_on_every_run():
    runs = noted(10, *received(None)), noted(20, *received(1), RETURNED)
    assert durable_problems(*runs) == [Problem.VALUE]


def test_a_child_is_added_once_and_its_result_reaches_its_parent():
    def with_child(*runs, result="x", **facts):
        parent = noted(9, (Act.SPAWNED, "t/0", "c"), (Act.JOINED, "t/0", result), RETURNED)
        return durable_problems(parent, others={"t/0": list(runs)}, **facts)

    first = noted(10, *step("x", name=CHILD_STEP), RETURNED, id="c")
    assert with_child(first) == []
    assert with_child(first, result="y") == [Problem.VALUE]
    assert Problem.LOST in with_child()
    assert with_child(first, noted(21, RETURNED, id="c")) == [Problem.ADDED_TWICE]
    assert with_child(first, noted(21, RETURNED, id="c"), faults=[KILL]) == []
    assert with_child(first, noted(21, RETURNED, id="d"), faults=[KILL]) == [Problem.ADDED_TWICE]


@pytest.mark.parametrize(
    ("stream", "faults", "expected"),
    [
        ([IN_A_STEP, IN_A_STEP, "done"], [], []),
        (["done", "done"], [KILL, FAILOVER], [Problem.EVENT]),
        ([], [KILL], [Problem.EVENT]),
        ([], [FAILOVER], []),
    ],
)
def test_an_emit_outside_steps_is_stored_once(stream, faults, expected):
    run = noted(10, (Act.EMITTED, "done", None), RETURNED)
    assert durable_problems(run, streams={"t": stream}, faults=faults) == expected


def test_a_groups_dependent_starts_after_every_member_and_sees_true_counts():
    def crawl(start, members=PAGES, **wrong):
        pages = {f"t/{n}": [noted(10 + n, RETURNED, id=f"t/{n}")] for n in range(members)}
        counts = {"added": PAGES, "succeeded": PAGES, **wrong}
        report = noted(start, (Act.COUNTED, "", counts), RETURNED)
        return durable_problems(report, others=pages, crawls=["t"])

    assert crawl(50) == []
    assert crawl(12) == crawl(50, members=PAGES - 1) == [Problem.GROUP]
    assert crawl(50, added=PAGES + 1) == crawl(50, unfinished=1) == [Problem.GROUP]


def test_the_report_counts_durable_tasks_steps_and_messages():
    runs = [noted(10, *step("x")[:2], (Act.CALLED, "letter 0", None)), noted(21, *step("y"))]
    sent = [Sent(1, True, 10.02, 10.03), Sent(1, False, 11, 11), Sent(2, True, 12, 12)]
    counts = audit(history(durable_runs={"t": runs}, messages={"t": sent})).counts
    names = ("durable tasks, children and members", "steps", "steps repeated", "messages")
    assert [counts[name] for name in names] == [1, 1, 1, 2]
    assert counts["messages sent again"] == counts["messages that raced a wait"] == 1
