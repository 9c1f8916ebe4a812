"""Sleeps, messages and streams."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from conqueue import (
    ConqueueError,
    LimitExceeded,
    PayloadError,
    TaskEnded,
    TaskFailed,
    TaskNotFound,
    current_task,
)
from conqueue.testing import drain
from tests.support.waiting import wait_until


@pytest.fixture
def listen(app):
    @app.task
    def listen(*names, timeout=None):
        return [current_task().receive(name, timeout=timeout) for name in names]

    return listen


def test_drain_skips_sleeps_and_a_wait_is_no_new_attempt(app, calls):
    @app.task(retries=0)
    def job():
        me = current_task()
        try:
            for duration in (86400, timedelta(days=30), datetime.now(UTC) + timedelta(days=1), 0):
                me.sleep("nap", duration)
        finally:
            calls.append(me.attempt)

    task = job.enqueue()
    drain(app)
    info = task.info()
    assert (calls, info.attempts, info.errors) == ([1] * 4, 1, [])
    assert info.first_started_at <= info.steps[0].started_at <= info.started_at
    assert info.steps[0].due_at - info.steps[0].started_at == timedelta(days=1)


def test_a_skipped_sleep_does_not_time_out_the_next_receive(app):
    @app.task
    def job():
        current_task().sleep("cool off", 3600)
        return current_task().receive("approval", timeout=60)

    task = job.enqueue()
    drain(app)
    info = task.info()
    assert (info.status, info.waiting_for, info.attempts) == ("waiting", "approval", 1)
    assert info.due_at == info.steps[1].due_at
    assert app.client().queue("default").stats().waiting == 1
    with pytest.raises(TimeoutError, match="it waits for approval"):
        task.result(timeout=0)
    task.send("approval", ["book"])
    drain(app)
    assert task.result() == ["book"]


def test_messages_may_come_first_and_keep_their_order_within_a_name(app, listen):
    task = listen.enqueue("b", "a", "a", "b")
    for name, value in (("a", 1), ("a", 2), ("b", 3)):
        assert task.send(name, value)
    drain(app)
    task.send("a", "unread")
    assert drain(app) == 0
    task.send("b", 4)
    drain(app)
    assert task.result() == [3, 1, 2, 4]


def test_an_id_makes_a_message_once_even_after_the_end(app, listen):
    task = listen.enqueue("a", "a")
    assert [task.send("a", n, id="hook 17") for n in (1, 2)] == [True, False]
    drain(app)
    assert (task.send("a", 3, id="hook 17"), task.status()) == (False, "waiting")
    task.send("a", 4, id=18)
    drain(app)
    assert (task.result(), task.send("a", 5, id=18)) == ([1, 4], False)


def test_a_timeout_is_saved_so_a_late_message_changes_no_branch(app):
    @app.task
    def job():
        me = current_task()
        try:
            answer = me.receive("answer", timeout=60)
        except TimeoutError:
            answer = "none"
        return answer, me.receive("go")

    task = job.enqueue()
    drain(app, timeouts=True)
    task.send("answer", "late")
    task.send("go", 1)
    drain(app)
    assert (task.result(), task.info().steps[0].status) == (["none", 1], "timed_out")


def test_a_message_counts_by_when_it_came_though_no_worker_ran(app, listen):
    early, late = (listen.enqueue("a", timeout=seconds) for seconds in (3, 3))
    drain(app)
    early.send("a", "in time")
    due = late.info().due_at.timestamp()
    wait_until(lambda: time.time() > due + 0.01)
    late.send("a", "too late")
    drain(app, allow_failure=True)
    assert (early.result(), late.info().errors[-1].type) == (["in time"], "TimeoutError")


def test_a_timeout_that_escapes_fails_at_once_and_retry_waits_again(app, listen):
    task = listen.enqueue("approval", timeout=60)
    with pytest.raises(TaskFailed, match="No message 'approval' came within 60 s"):
        drain(app, timeouts=True)
    assert task.info().attempts == 1
    with pytest.raises(TaskEnded, match=r"has ended. Its status is failed"):
        task.send("approval")
    task.retry()
    drain(app)
    task.send("approval", "yes")
    drain(app)
    assert task.result() == ["yes"]


def test_a_timeout_of_zero_only_looks(app, listen):
    task, empty = listen.enqueue("a", timeout=0), listen.enqueue("a", timeout=0)
    task.send("a", 1)
    assert drain(app, allow_failure=True) == 2
    assert (task.result(), empty.status()) == ([1], "failed")


def test_a_message_that_cannot_be_stored_says_why(app, listen):
    ended, cancelled, task = listen.enqueue(), listen.enqueue("a"), listen.enqueue("a")
    drain(app)
    cancelled.cancel()
    for late in (ended, cancelled):
        with pytest.raises(TaskEnded, match=f"'a' was not sent.*{late.status()}"):
            late.send("a")
    with pytest.raises(TaskNotFound):
        app.client().handle("nobody").send("a")
    with pytest.raises(PayloadError, match="message is of type object"):
        task.send("a", object())
    for _ in range(4):
        task.send("large", "x" * 8_000_000)
    with pytest.raises(LimitExceeded, match="32 MiB of unread"):
        task.send("large", "x" * 8_000_000)


def test_a_waiting_task_keeps_its_unique_string_and_its_place_in_an_ordered_key(app, listen):
    ordered = listen.options(queue="ordered", key="account")
    first, second = ordered.options(unique="u").enqueue("a"), ordered.enqueue()
    drain(app)
    assert (first.status(), second.status()) == ("waiting", "queued")
    assert ordered.options(unique="u").enqueue("a") == first
    first.send("a")
    drain(app)
    assert first.info().ended_at <= second.info().started_at


@pytest.mark.parametrize("ending", ["succeeded", "cancelled"])
def test_a_task_reads_the_same_before_during_and_after_a_wait(app, listen, ending):
    name, ended = "n" * 100, []
    app.on("task_ended")(lambda info: ended.append(info))
    long = {"key": "k" * 100, "unique": "u" * 100, "meta": {"m": "m" * 100}, "keep_payload": True}
    add = listen.options(queue="ordered", **long)
    task = add.enqueue(name, timeout=60)
    seen = [task.info()]
    drain(app)
    seen.append(task.info())
    assert (seen[1].waiting_for, add.enqueue(name).is_new) == (name, False)
    task.send(name) if ending == "succeeded" else task.cancel()
    drain(app)
    seen += [task.info(), *ended]
    assert [(one.data, one.key, one.meta) for one in seen[1:]] == [
        (seen[0].data, long["key"], long["meta"])
    ] * 3
    following = add.enqueue()
    drain(app)
    assert (seen[-1].status, following.status()) == (ending, "succeeded")


def test_a_purge_or_a_cancel_ends_a_waiting_task_and_frees_its_key(app, listen):
    ordered = listen.options(queue="ordered", key="account")
    first, _, last = ordered.enqueue("a", timeout=5), ordered.enqueue("a"), ordered.enqueue()
    drain(app)
    assert first.cancel()
    drain(app)
    assert app.client().queue("ordered").purge("waiting") == 1
    drain(app, timeouts=True)
    assert (first.status(), last.status()) == ("cancelled", "succeeded")


def test_drain_refuses_a_task_that_sleeps_for_ever(app):
    @app.task
    def tick():
        me = current_task()
        while True:
            count = me.cursor or 0
            me.sleep("tick", 60)
            me.save_cursor(count + 1)

    tick.enqueue()
    with pytest.raises(ConqueueError, match="sleeps again and again"):
        drain(app, max_added=10)


def test_the_nth_emit_is_stored_once_and_a_step_that_runs_again_emits_again(app, calls):
    def talk():
        current_task().emit("word")
        calls.fail("talk", times=1)

    @app.task
    def job():
        me = current_task()
        me.emit("first")
        me.step("talk", talk)
        me.emit("second")
        me.sleep("nap", 5)
        me.emit("third")

    task = job.enqueue()
    drain(app)
    events = [(event.offset, event.data, event.attempt) for event in task.stream()]
    assert events == [
        (1, "first", 1),
        (2, "word", 1),
        (3, "word", 2),
        (4, "second", 2),
        (5, "third", 2),
    ]
    assert [event.data for event in task.stream(after=4)] == ["third"]
    assert [*task.stream(after=99)] == []


def test_a_stream_of_any_task_ends_with_it_or_times_out(app, listen):
    plain, waiting = listen.enqueue(), listen.enqueue("a")
    drain(app)
    assert [*plain.stream()] == []
    with pytest.raises(TimeoutError, match="nothing after offset 0"):
        next(waiting.stream(timeout=0.05))
    with pytest.raises(TaskNotFound):
        next(app.client().handle("nobody").stream())


def test_an_emit_about_an_error_takes_no_other_events_place(app, calls):
    @app.task
    def job():
        me = current_task()
        try:
            me.step("flaky", calls.fail, "flaky", times=1)
        except ConnectionError:
            me.emit("retrying")
            raise
        me.emit("done")

    task = job.enqueue()
    drain(app)
    assert [event.data for event in task.stream()] == ["retrying", "done"]


def test_a_stream_drops_its_oldest_events_over_32_mib_and_says_so(app):
    task = app.task(name="job")(
        lambda: [current_task().emit("x" * 8_000_000) for _ in range(6)]
    ).enqueue()
    drain(app)
    assert [(event.offset, event.missed) for event in task.stream()][:2] == [(3, 2), (4, 0)]


def test_a_follow_up_waits_for_a_durable_task_however_long_their_unique_string(app):
    @app.task(unique=lambda text: "long " * 50, debounce=1)
    def review(text):
        return [text, current_task().receive("go")]

    first = review.enqueue("a")
    drain(app)
    review.enqueue("b").cancel()
    follow_up = review.enqueue("c")
    follow_up.send("go", 2)
    assert (drain(app), follow_up.status()) == (0, "waiting")
    first.send("go", 1)
    drain(app)
    assert (first.result(), follow_up.result()) == (["a", 1], ["c", 2])
