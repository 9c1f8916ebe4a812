"""spawn and join."""

from datetime import date

import pytest

from conqueue import PayloadError, TaskFailed, current_task
from conqueue.testing import drain


@pytest.fixture
def child(app, calls):
    @app.task(retries=0, result_ttl=0)
    def child(name, failures=0, waits=False):
        if waits:
            current_task().receive("go")
        return calls.fail(name, failures)

    return child


def children_of(app, task):
    return [app.client().handle(step.child_id) for step in task.info().steps if step.child_id]


def test_children_are_added_once_and_their_results_come_in_order(app, calls):
    @app.task(result_ttl=0)
    def day(number) -> date:
        return date(2030, 1, calls.give(number))

    @app.task
    def parent():
        me = current_task()
        days = [me.spawn("day", day.options(delay=9 - n), n) for n in (1, 2, 3)]
        me.sleep("nap", 3600)
        return [one.day for one in me.join([*days, days[0]])], me.join([])

    task = parent.enqueue()
    drain(app)
    assert (task.result(), sorted(calls)) == ([[1, 2, 3, 1], []], [1, 2, 3])
    assert [step.value for step in task.info().steps[:2]] == ["2030-01-01", "2030-01-02"]


def test_a_parent_wakes_once_for_many_children(app, child):
    @app.task
    def parent():
        me = current_task()
        return len(me.join([me.spawn(f"child {n}", child, n) for n in range(30)]))

    task = parent.enqueue()
    assert (drain(app), task.result()) == (32, 30)


def test_join_fails_at_once_and_a_retry_runs_only_the_failed_children_again(app, child, calls):
    @app.task
    def parent():
        me = current_task()
        plans = [("good", 0), ("bad", 1), ("worse", 1), ("slow", 0, True)]
        return me.join([me.spawn(plan[0], child, *plan) for plan in plans])

    task = parent.enqueue()
    drain(app, allow_failure=True)
    error, (_, bad, worse, slow) = task.info().errors[-1], children_of(app, task)
    assert (error.type, error.attempt, slow.status()) == ("TaskFailed", 1, "waiting")
    assert f"Task {bad.id} failed: ConnectionError: bad is down" in error.message
    worse.retry()
    slow.send("go")
    drain(app)
    task.retry()
    drain(app)
    assert task.result() == ["good", "bad", "worse", "slow"]
    assert calls == ["good", "bad", "worse", "worse", "slow", "bad"]


def test_allow_failure_gives_each_ending_in_its_place_and_it_stays(app, child):
    @app.task
    def odd():
        return object()

    @app.task
    def parent():
        me = current_task()
        children = [
            me.spawn("failed", child, "failed", 1),
            me.spawn("cancelled", child, "cancelled", waits=True),
            me.spawn("expired", child.options(delay=9, expires=1), "expired"),
            me.spawn("purged", child.options(queue="other"), "purged", waits=True),
            me.spawn("good", child, "good"),
            me.spawn("odd", odd),
        ]
        *ended, unstored = me.join(children, allow_failure=True)
        assert isinstance(unstored, PayloadError)
        me.receive("go")
        return [one.status if isinstance(one, TaskFailed) else one for one in ended]

    task = parent.enqueue()
    drain(app, allow_failure=True)
    failed, cancelled, *_ = children_of(app, task)
    assert task.info().waiting_for == "cancelled, purged"
    cancelled.cancel()
    app.client().queue("other").purge()
    drain(app)
    failed.retry()
    task.send("go")
    drain(app)
    assert task.result() == ["failed", "cancelled", "expired", "cancelled", "good"]


def test_a_retry_spawns_anew_for_a_child_that_was_cancelled(app, child):
    @app.task
    def parent():
        return current_task().join([current_task().spawn("a", child, "a", waits=True)])

    task = parent.enqueue()
    drain(app)
    (first,) = children_of(app, task)
    first.cancel()
    drain(app, allow_failure=True)
    task.retry()
    drain(app)
    (second,) = children_of(app, task)
    second.send("go")
    drain(app)
    assert (task.result(), first == second) == (["a"], False)


def test_cancelling_a_task_cancels_its_descendants(app):
    @app.task
    def tree(depth):
        me = current_task()
        me.join([me.spawn("branch", tree, depth - 1) for _ in range(3 if depth else 0)])
        me.receive("never")

    task = tree.enqueue(3)
    drain(app)
    queue = app.client().queue("default")
    assert queue.stats().waiting == 40
    task.cancel()
    assert (queue.stats().waiting, children_of(app, task)[0].status()) == (0, "cancelled")


def test_a_cancel_reaches_a_child_that_was_retried_by_hand(app, child):
    @app.task
    def parent():
        current_task().spawn("a", child.options(result_ttl=60), "a", 1)
        current_task().receive("never")

    task = parent.enqueue()
    drain(app, allow_failure=True)
    (spawned,) = children_of(app, task)
    spawned.retry()
    task.cancel()
    assert spawned.status() == "cancelled"


def test_hooks_see_a_child_once_and_may_add_tasks_of_their_own(app, child, calls):
    added = []

    @app.around_add
    def note(addition):
        if addition.payloads[0]["args"] == ["a"]:
            addition.meta["tenant"] = 7
            child.enqueue("from the hook")
        yield
        added.extend(addition.ids)

    @app.task
    def parent():
        me = current_task()
        me.join([me.spawn("a", child.options(result_ttl=60), "a")])

    task = parent.enqueue()
    drain(app)
    (spawned,) = children_of(app, task)
    assert (added.count(spawned.id), len(added), spawned.info().meta) == (1, 3, {"tenant": 7})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"unique": "u"}, "has unique="),
        ({"task_id": "t"}, "has task_id="),
        ({"queue": "ordered", "key": "account"}, "an ancestor, which holds the ordered key"),
    ],
)
def test_spawn_refuses_what_would_share_a_child_or_deadlock(app, child, options, words):
    @app.task
    def middle():
        current_task().spawn("leaf", child.options(**options), "leaf")

    @app.task(queue="ordered", key="account")
    def top():
        current_task().join([current_task().spawn("middle", middle)])

    top.enqueue()
    with pytest.raises(TaskFailed, match=words):
        drain(app)


def test_a_child_may_depend_on_other_tasks_and_join_a_group(app, child, calls):
    @app.task
    def parent():
        me = current_task()
        first = me.spawn("first", child.options(delay=60, group=me.group), "first")
        return me.join([me.spawn("second", child.options(depends_on=first), "second")])

    with app.client().group() as group:
        task = parent.options(group=group).enqueue()
    drain(app)
    assert (task.result(), calls, group.stats().succeeded) == (["second"], ["first", "second"], 2)
