"""The methods of a `Transaction`, one by one. If these fail, mend them before the others."""

import pytest
from msgspec.structs import replace

from conqueue.lib.records import TaskError, moment
from conqueue.store import Entry, TaskRecord, TransactionalStore
from conqueue.store.records import GroupRecord
from conqueue.testing.contract.driver import store_of

ALL = 2**62


@pytest.fixture
@staticmethod
def run(app):
    if not isinstance(store := store_of(app), TransactionalStore):
        pytest.skip("The store is no TransactionalStore.")
    return lambda work, writes=True: store.transact(work, writes=writes, patience=8)


def save(run, *tasks):
    run(lambda one: [one.save(task) for task in tasks])


def test_a_task_is_loaded_as_it_was_saved(run):
    error = TaskError(
        type="E", message="é\0", traceback="", class_path="E", attempt=1, at=moment(1), worker=None
    )
    task = TaskRecord(
        id="order 7/ü", queue="jobs", place=-(2**40), payload=b"\0\xff", result=b"", key="\0",
        errors=[error], spawned_by=("a", "b"), group=GroupRecord(5, ended={"failed": 1}),
    )  # fmt: skip
    save(run, task)
    assert run(lambda one: (one.load(task.id), one.load("ORDER 7/ü")), False) == (task, None)


def test_a_task_changes_only_when_it_is_saved(run):
    def change(one):
        one.save(task := TaskRecord(id="a", place=1, forget=["saved"]))
        task.forget.append("after the save")
        one.load("a").forget.append("after the load")
        return one.load("a").forget

    assert run(change) == run(lambda one: one.load("a").forget) == ["saved"]


def test_a_save_replaces_the_task_in_every_index_and_a_remove_takes_it_out(run):
    def found(one):
        listed = [one.listed("q", status, (-ALL, ALL), ALL) for status in ("queued", "failed")]
        return listed, one.count("q", "queued"), one.alarms("timer", ALL), tuple(one.places())

    task = TaskRecord(id="a", queue="q", rank=0, place=5, alarm="timer", alarm_ms=2**42)
    save(run, task)
    assert run(found) == ([[(0, 5, "a")], []], 1, [(2**42, "a")], (5, 5))
    save(run, replace(task, status="failed", place=-3, alarm=None))
    assert run(found) == ([[], [(0, -3, "a")]], 0, [], (-3, -3))
    run(lambda one: [one.remove("a"), one.remove("nobody")])
    assert run(found) == ([[], []], 0, [], (0, 0))


def test_a_listing_goes_by_rank_and_then_by_place(run):
    entries = [Entry(-9, 7, "e"), Entry(0, -1, "d"), Entry(0, 10, "c"), Entry(2**42, 2, "b")]
    save(run, *(TaskRecord(queue="q", **entry._asdict()) for entry in reversed(entries)))
    save(run, TaskRecord(id="no rank", queue="q", place=11))
    save(run, TaskRecord(id="elsewhere", queue="Q", rank=0, place=12))

    def listed(*arguments):
        return run(lambda one: one.listed("q", "queued", *arguments), False)

    assert [entry.id for entry in listed((-ALL, ALL), ALL)] == ["e", "d", "c", "b"]
    assert (listed((0, -1), 1), listed((0, ALL), 9)) == (entries[2:3], entries[3:])
    assert (listed((-9, 7), 2, 1), listed((-ALL, ALL), 0)) == (entries[2:], [])
    assert run(lambda one: (one.count("q", "queued"), *one.places())) == (4, -1, 12)


def test_alarms_come_soonest_first_whether_or_not_they_are_due(run):
    alarms = [("drop", 2**50), ("drop", 10), ("drop", 9), ("timer", 1), (None, 2)]
    for place, (alarm, ms) in enumerate(alarms, 1):
        save(run, TaskRecord(id=str(place), place=place, alarm=alarm, alarm_ms=ms))
    assert run(lambda one: one.alarms("drop", ALL)) == [(9, "3"), (10, "2"), (2**50, "1")]
    assert run(lambda one: one.alarms("drop", 1)) == [(9, "3")]


def test_alarms_for_the_same_time_come_by_place(run):
    for task_id, place in [("a", 10), ("c", -1), ("b", 9)]:
        save(run, TaskRecord(id=task_id, place=place, alarm="timer", alarm_ms=1))
    assert run(lambda one: one.alarms("timer", 2)) == [(1, "c"), (1, "b")]


def test_a_note_is_replaced_and_removed(run):
    for value in (b"\0\xff", b"", None, None):
        assert run(lambda one, value=value: [one.put("a", value), one.get("a")][1]) == value
        assert run(lambda one: one.get("a"), False) == value


def test_notes_are_in_order_of_code_points(run):
    names = ["n", "n ", "n B", "n a", "n a b", "n a!", "n ab", "n é", "n \uffee", "n 😀", "n!"]
    run(lambda one: [one.put(name, name.encode()) for name in reversed(names)])
    within = [(name, name.encode()) for name in names[1:-1]]
    assert run(lambda one: one.scan("n ", "n!", ALL, False)) == within
    assert run(lambda one: one.scan("n ", "n!", 2, False)) == within[:2]
    assert run(lambda one: one.scan("n ", "n!", 2, True)) == within[:-3:-1]


def test_nothing_is_kept_of_work_that_raises(run):
    def fail(one):
        one.save(TaskRecord(id="a", place=1))
        one.put("note", b"1")
        raise KeyError("its own")

    with pytest.raises(KeyError, match="its own"):
        run(fail)
    assert run(lambda one: (one.load("a"), one.get("note"))) == (None, None)
