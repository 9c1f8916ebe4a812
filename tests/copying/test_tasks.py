"""Every kind of task arrives as it was, and goes on as it would have."""

import pytest
from msgspec.structs import replace

from conqueue.lib.causes import Cause
from conqueue.lib.codec import dump
from conqueue.lib.options import read_options
from conqueue.lib.outcomes import describe_error
from conqueue.lib.payloads import DATA
from conqueue.lib.schedules import read_schedule
from conqueue.lib.steps import Step, Wait
from conqueue.store import copying
from conqueue.store.contract import Arrival
from conqueue.testing.contract.driver import DEATH, Hooked, ids, payloads, spawn
from tests.copying.conftest import run_all, settle, to_fewer_shards_too


def assert_alike(source, target, *tasks):
    for task in tasks:
        assert target.task(task).info() == source.task(task).info()


def test_options_errors_and_order_come_along(source, target, copy):
    add = source.client.add_task
    with source.worker() as worker:
        failed = add("jobs", "failed")
        for number in range(7):
            error = dump({"type": "ValueError", "message": f"é {number}"})
            worker.settle(worker.claim(), "retry" if number < 6 else "fail", body=error)
        retried = add("jobs", "retried", retries=5)
        worker.settle(worker.claim(), "retry", 60_000)
    keyed = [add("jobs", n, key="k", priority=p) for n, p in enumerate([0, 0, 5, -1])]
    keyed.append(add("jobs", 4, key="k", at_front=True))
    others = [
        add("rest", {"large": "x" * 5000, "empty": []}, meta={"a": 1}, keep_payload=True),
        add("rest", 1, task_id="own", unique="one", timeout=5),
        add("rest", 2, delay=30, priority=3),
        add("late", 3, expires=20),
    ]
    source.client.queue("late").pause()

    summary = copy()

    assert summary.copied == {"failed": 1, "queued": 8, "scheduled": 2, "pauses": 1}
    assert_alike(source, target, failed, retried, *keyed, *others)
    assert target.client.add_task("rest", unique="one").id == "own"
    assert [one.count for one in target.client.queue("jobs").failures()] == [1]
    with target.worker() as worker:
        assert run_all(worker) == [keyed[n].id for n in (2, 4, 0, 1, 3)]
        worker.catch_up(skip_ms=61_000)
        details = (batch := worker.claim()).details[0]
        assert (ids(batch), details.attempt, details.failures) == ([retried.id], 2, 1)
        worker.succeed(batch)
        target.task(failed).retry()
        worker.settle(worker.claim(), "fail")
    assert [error.attempt for error in target.task(failed).info().errors] == [1, 5, 6, 7, 8]
    with target.worker("rest") as worker:
        assert set(run_all(worker, "done")) == {task.id for task in others[:3]}
    assert [target.task(one).status() for one in others] == ["succeeded"] * 3 + ["expired"]
    assert target.task(others[0]).info().data == source.task(others[0]).info().data
    assert copy().already_there == summary.copied
    assert source.client.queue("rest").stats().queued == 2


def test_a_dead_workers_tasks_are_first_in_line_unless_cancelled(source, target, copy):
    with source.client.group() as group:
        tasks = list(source.client.add_tasks("jobs", range(4), group=group))
    dependent = source.client.add_task("rest", depends_on=tasks[1])
    with source.worker(dies=True) as worker:
        assert len(ids(worker.claim(3))) == 3
    tasks[1].cancel()

    copy()

    assert target.task(dependent).status() == "failed"
    with target.worker() as worker:
        assert run_all(worker) == [tasks[n].id for n in (0, 2, 3)]
    stats = target.store.count_group(group.id)
    assert (stats.status, stats.added, stats.succeeded, stats.cancelled) == ("failed", 4, 3, 1)
    assert tasks[0].status() == "running"


def test_a_task_that_has_crashed_stays_a_suspect(source, target, copy):
    task, behind = source.client.add_task("jobs", key="k"), source.client.add_task("jobs", key="k")
    with source.worker() as worker:
        worker.settle(worker.claim(), "crash", body=DEATH)

    copy()

    assert_alike(source, target, task)
    with target.worker(limits={"jobs": {"max_running_per_key": 1}}) as worker:
        details = (batch := worker.claim(9)).details[0]
        assert (ids(batch), details.crashes, details.company) == ([task.id], 1, 1)
        assert worker.claim() is None
        worker.succeed(batch)
        assert run_all(worker) == [behind.id]


def test_a_schedule_from_code_keeps_its_tick_and_waits_for_its_worker(source, target, copy):
    schedules = [read_schedule("digest", {"queue": "jobs", "every": 3600}, 1000)]

    def listed(side):
        with side.worker(schedules=schedules) as worker:
            worker.upkeep.beat()
            return side.client.schedules()

    [before] = listed(source)
    assert copy().copied == {"schedules": 1}
    assert target.client.schedules() == []
    assert listed(target) == [before]


def test_keys_stay_held_and_in_order(source, target, copy):
    add, limits = source.client.add_task, {"ordered": {"ordered": True}}
    first, second = add("ordered", 1, key="a"), add("ordered", 2, key="a")
    held = add("jobs", 1, key="b"), add("jobs", 2, key="b")
    with source.worker("ordered", "jobs", limits=limits) as worker:
        worker.settle(worker.claim(), "retry", 60_000)
        worker.settle(worker.claim(), "later_key", 60_000)

    copy()

    with target.worker("ordered", "jobs", limits=limits) as worker:
        assert worker.claim() is None
        worker.catch_up(skip_ms=61_000)
        ran = run_all(worker)
    assert ran[:2] == [first.id, second.id]
    assert set(ran[2:]) == {task.id for task in held}


def test_debounce_chains_go_on(source, target, copy):
    def edit(side, text, unique="doc"):
        return side.client.add_task("jobs", text, unique=unique, debounce=0)

    with source.worker() as worker:
        last_edit = edit(source, "failed", "other")
        worker.settle(worker.claim(), "fail")
        first = edit(source, "a")
        worker.settle(worker.claim(), "retry", 60_000)
    follow_up = edit(source, "b")

    copy()

    assert_alike(source, target, first, follow_up)
    assert edit(target, "c").id == follow_up.id
    target.task(last_edit).retry()
    with target.worker() as worker:
        assert run_all(worker) == [last_edit.id]
        worker.catch_up(skip_ms=61_000)
        worker.succeed(worker.claim())
        assert payloads(worker.claim()) == ["c"]


def test_dependents_find_their_parents_and_let_go_of_them(source, target, copy):
    add = source.client.add_task
    done, broken = add("jobs", key="x"), add("broken", key="y")
    ready, doomed = add("later", depends_on=done), add("later", depends_on=broken)
    with source.worker("jobs", "broken") as worker:
        worker.succeed(worker.claim(), {"n": 1}, ttl_ms=0)
        worker.settle(worker.claim(), "fail")
        settle(worker)
    chain = [add("jobs", key="z")]
    for number in range(4):
        chain.append(add("jobs", depends_on=[chain[-1], done], key=f"k{number}"))

    assert copy().copied == {"results": 1, "failed": 2, "queued": 2, "waiting": 4}

    assert_alike(source, target, done, ready, doomed, *chain)
    assert target.store.parents(chain[2].id) == [chain[1].id, done.id]
    target.task(broken).retry()
    target.task(doomed).retry()
    with target.worker("jobs", "broken") as worker:
        assert [one for one in run_all(worker) if one != broken.id] == [one.id for one in chain]
    assert target.task(done).result() == {"n": 1}
    with target.worker("later") as worker:
        assert set(run_all(worker)) == {ready.id, doomed.id}
    assert target.store.get(done.id) is None


@to_fewer_shards_too
def test_groups_keep_their_counts_strings_and_members(source, target, copy):
    add = source.client.add_task
    opened, cancelled = source.client.group(), source.client.group()
    seen = add("jobs", group=opened, unique="é", key="k é")
    with source.worker() as worker:
        worker.succeed(worker.claim())
        failed = add("jobs", group=opened, key="f")
        worker.settle(worker.claim(), "fail")
        settle(worker)
    for number in range(4):
        add("jobs", group=opened, key=f"k{number}")
    doomed = [add("rest", group=cancelled, key=f"k{number}") for number in range(4)]
    after = add("jobs", depends_on=opened)

    copy()

    for group in (opened, cancelled):
        assert target.store.count_group(group.id) == source.store.count_group(group.id)
    again = read_options({"unique": "é", "key": "k é", "group": opened.id})
    assert target.store.add("jobs", DATA, [b"1"], again).ids == [seen.id]
    target.task(cancelled).cancel()
    target.task(failed).retry()
    with target.worker() as worker:
        assert len(run_all(worker)) == 5
        assert target.store.close_group(opened.id)
        assert run_all(worker) == [after.id]
    assert target.store.count_group(opened.id).succeeded == 6
    assert {target.task(one).status() for one in doomed} == {"cancelled"}


def test_a_durable_task_keeps_steps_cursor_messages_and_stream(source, target, copy):
    task = source.client.add_task("jobs", "x" * 100, key="long" * 30, unique="one")
    with source.worker() as worker:
        (steps := worker.steps(batch := worker.claim())).load()
        steps.save_cursor(b"[7]", [])
        for number in range(250):
            steps.emit(dump(number), 1, "r", number + 1)
        steps.save(Step("rs0 a step", "succeeded", b'{"a":[]}'), 5)
        sleep = steps.wait("rz0 nap", 60_000, None)
        history = steps.load()
        worker.settle(batch, "wait", body=steps.describe([Wait([sleep])]))
    for number in range(12):
        task.send("the news", number, id=str(number))

    copy()

    assert_alike(source, target, task)
    assert target.store.read_stream(task.id, 240) == source.store.read_stream(task.id, 240)
    assert target.store.send(task.id, "the news", b"0", "3") == "repeated"
    assert target.store.send(task.id, "the news", b"12", "12") == "sent"
    with target.worker() as worker:
        assert worker.claim() is None
        worker.catch_up(skip_ms=61_000)
        loaded = (steps := worker.steps(batch := worker.claim())).load()
        assert batch.details[0].cursor == "[7]"
        assert loaded.steps.pop("rz0 nap").status == "succeeded"
        assert loaded == replace(history, steps={"rs0 a step": history.steps["rs0 a step"]})
        values = [steps.wait(f"rm{n} the news", None, None).value for n in range(13)]
        assert values == [*map(dump, range(13))]


@to_fewer_shards_too
@pytest.mark.parametrize("fate", ["joined", "cancelled"])
def test_children_and_their_parent_hear_of_each_other_in_any_shard(source, target, copy, fate):
    parent = source.client.add_task("parents", key="parent")
    with source.worker("parents", "jobs") as worker:
        (steps := worker.steps(batch := worker.claim())).load()
        broken = spawn(steps, "pc0 broken", "broken", key="broken")
        worker.settle(worker.claim(), "fail")
        settle(worker)
        children = [spawn(steps, f"pc{n} ship", str(n), key=f"k{n}") for n in range(4)]
        steps.load()
        worker.settle(batch, "wait", body=steps.describe([Wait(children)]))

    copy()

    assert_alike(source, target, parent)
    if fate == "cancelled":
        target.task(parent).cancel()
        with target.worker("parents") as worker:
            settle(worker)
        assert {target.store.get(one.child).status for one in children} == {"cancelled"}
        return
    with target.worker() as worker:
        run_all(worker, "shipped")
    with target.worker("parents") as worker:
        saved = worker.steps(batch := worker.claim()).load().steps
        assert {saved[one.id].value for one in children} == {b'"shipped"'}
        error = {"type": "TaskFailed", "message": "", "forget": [broken.id]}
        worker.settle(batch, "retry", 60_000, dump(error))
        settle(worker)
    assert target.store.get(broken.child).status == "queued"


def test_endings_wait_for_the_hooks_of_the_target(source, target, copy):
    done = source.client.add_task("jobs", [1], meta={"a": 1}, key="k")
    with source.worker(kind=Hooked) as worker:
        worker.succeed(worker.claim(), "fine")
        source.client.add_task("jobs", [2])
        worker.settle(worker.claim(), "fail")

    assert copy().copied == {"endings": 2, "failed": 1}

    with source.worker(kind=Hooked) as there, target.worker(kind=Hooked) as here:
        endings = {info.id: info for info in here.endings()}
        assert endings == {info.id: info for info in there.endings()}
    assert (endings[done.id].result, endings[done.id].data) == ("fine", [1])


def test_failure_groups_last_runs_and_unhandled_tasks_come_along(source, target, copy):
    source.client.add_schedule("digest", queue="jobs", every=3600)
    with source.worker() as worker:
        for name in "aab":
            source.client.run_schedule("digest")
            error = describe_error("E", "full", origin=Cause(name * 16, f"{name}.py:1 in f"))
            worker.settle(worker.claim(), "fail", body=error)
        source.client.add_task("jobs")
        worker.settle(worker.claim(), "unhandled")
    unfinished = [source.client.run_schedule("digest") for _ in range(2)]

    copy()

    def facts(side):
        queue = side.client.queue("jobs")
        groups = {(g.id, g.error, g.place, g.count, g.last_at) for g in queue.failures()}
        return groups, queue.stats().unhandled_id, side.client.schedules()

    groups, unhandled_id, [schedule] = facts(source)
    assert (len(groups), bool(unhandled_id), schedule.last_error) == (2, True, "E: full")
    assert facts(target) == facts(source)
    target.task(unfinished[0]).cancel()
    assert target.client.schedules()[0].last_status == "cancelled"


def test_schedules_and_the_relays_memory_come_along(source, target, copy):
    source.client.add_schedule("digest", queue="jobs", data=[1], every=3600)
    last = source.client.run_schedule("digest")
    holder = source.client.add_task("rest", unique="u")
    options = [read_options({"unique": "u"}), read_options({"key": "k"})]
    rows = [
        Arrival(n, source.store.new_ids(1, one)[0], "rest", DATA, b"1", one, 0)
        for n, one in enumerate(options)
    ]

    def relay_rows(relay):
        assert next(done for _ in range(5) if (done := relay.add(rows)) is not None) == {}

    relay_rows(source.store.relay("shop"))
    source.store.cancel(rows[1].token, {}, hooked=False)

    copy()

    assert target.client.schedules() == source.client.schedules()
    assert target.task(last).status() == "queued"
    assert target.store.get(rows[0].token).id == holder.id
    relay_rows(relay := target.store.relay("shop"))
    assert target.store.get(rows[1].token) is None
    relay.forget(0, lambda first, last: ())
    relay_rows(relay)
    assert target.store.get(rows[1].token).status == "queued"
    target.client.remove_schedule("digest")
    copy()
    assert target.client.schedules() == []


class Killed(Exception):
    pass


def test_a_copy_that_is_killed_again_and_again_runs_each_task_once(
    source, target, copy, monkeypatch
):
    add = source.client.add_task
    parent = add("parents", key="p")
    with source.worker("parents", "jobs") as worker:
        (steps := worker.steps(batch := worker.claim())).load()
        edits = [add("jobs", unique="doc", debounce=0)]
        worker.settle(worker.claim(), "interrupt")
        edits.append(add("jobs", unique="doc", debounce=0))
        child = spawn(steps, "pc0 ship", "seed", key="c")
        worker.settle(batch, "wait", body=steps.describe([Wait([child])]))
    with source.client.group() as group:
        members = [add("jobs", group=group, key=f"k{number}") for number in range(2)]
    plain = add("jobs")
    last = add("jobs", depends_on=[members[0], group, parent], key="l")
    everything = [child.child, *(one.id for one in (parent, *edits, *members, plain, last))]

    monkeypatch.setattr(copying, "_BATCH", 1)
    restore, ran = target.store.restore, []

    def die_after_one_more(items):
        if restore(items)[0] and isinstance(items[0], copying.Snapshot):
            raise Killed
        return [False]

    def work():
        with target.worker("jobs", "parents") as worker:
            for _ in range(6):
                worker.catch_up()
                while batch := worker.claim(9):
                    ran.extend(ids(batch))
                    worker.succeed(batch, ttl_ms=0)

    with monkeypatch.context() as patch:
        patch.setattr(target.store, "restore", die_after_one_more)
        for _ in range(len(everything) + 1):
            with pytest.raises(Killed):
                copy()
            work()
    copy()
    work()
    assert not copy().copied
    work()

    assert sorted(ran) == sorted(everything)
    assert ran[-1] == last.id
    assert ran.index(child.child) < ran.index(parent.id)
    assert [one for one in everything if target.store.get(one)] == []
