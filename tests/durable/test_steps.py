"""Steps, their values and their exceptions."""

import errno
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from urllib.error import HTTPError

import pytest
from pydantic import BaseModel, ValidationError

from conqueue import ConfigError, Later, RetryIn, StepError, TaskFailed, current_task
from conqueue.testing import drain
from conqueue.worker.child.durable import progress


@dataclass
class Receipt:
    total: int
    at: datetime


class Declined(Exception):
    def __init__(self, code, *, card):
        super().__init__(f"declined with {code}")
        self.code, self.card = code, card


def failure_of(app, task, **options):
    drain(app, allow_failure=True, **options)
    info = task.info()
    assert info.status == "failed"
    return info.errors[-1]


def test_a_saved_step_does_not_run_again_and_names_count_by_themselves(app, calls):
    @app.task
    def job():
        me = current_task()
        values = [me.step("page", calls.give, number) for number in range(3)]
        me.step("flaky", calls.fail, "flaky", times=1)
        return values

    task = job.enqueue()
    drain(app)
    assert (task.result(), calls) == ([0, 1, 2], [0, 1, 2, "flaky", "flaky"])
    steps = [(one.name, one.kind, one.status, one.value) for one in task.info().steps]
    assert steps[2:] == [("page", "step", "succeeded", 2), ("flaky", "step", "succeeded", "flaky")]


def test_a_deploy_may_add_drop_and_reorder_steps(app, calls):
    code = ["a", "b", "c"]

    @app.task
    def job():
        me = current_task()
        values = [me.step(name, calls.give, name) for name in code]
        me.receive("go")
        return values

    task = job.enqueue()
    drain(app)
    code[:] = ["c", "new", "a"]
    task.send("go")
    drain(app)
    assert (task.result(), calls) == (["c", "new", "a"], ["a", "b", "c", "new"])


def test_the_first_run_gets_the_same_decoded_value_as_a_rerun(app):
    seen, receipt = [], Receipt(5, datetime(2030, 1, 2, tzinfo=UTC))

    def charge(total) -> Receipt:
        return receipt

    async def look_up() -> uuid.UUID:
        return uuid.UUID(int=7)

    @app.task
    def job():
        me = current_task()
        typed = me.step("charge", partial(charge, 5)), me.step("look up", look_up)
        seen.append((*typed, me.step("pair", lambda: (1, 2)), me.step("text", str, 5)))
        me.sleep("nap", 5)

    job.enqueue()
    drain(app)
    assert seen == [(receipt, uuid.UUID(int=7), [1, 2], "5")] * 2
    assert seen[0][0] is not receipt


def test_each_saved_step_gives_fresh_budgets(app, calls):
    last_attempts = []

    @app.task
    def job():
        me = current_task()
        for name in "abcd":
            me.step(name, calls.fail, name, times=1)
            last_attempts.append(me.is_last_attempt)

    task = job.enqueue()
    drain(app)
    assert (task.info().attempts, last_attempts[-1]) == (5, False)


def test_a_step_that_keeps_failing_uses_up_the_retries(app, calls):
    @app.task
    def job():
        current_task().step("first", calls.give, 1)
        current_task().step("down", calls.fail, "down")

    task = job.enqueue()
    assert failure_of(app, task).type == "ConnectionError"
    assert (calls, [step.name for step in task.info().steps]) == ([1, "down", "down"], ["first"])


def test_an_idempotency_key_is_one_steps_own_until_it_is_retried_from(app, calls):
    keys = []

    def pay(name, times):
        keys.append((name, current_task().idempotency_key))
        calls.fail(name, times)

    @app.task
    def job():
        for name, times in (("before", 0), ("charge", 0), ("ship", 4)):
            current_task().step(name, pay, name, times)

    task = job.enqueue()
    failure_of(app, task)
    task.retry()
    failure_of(app, task)
    assert (len(keys), len({key for _, key in keys})) == (6, 3)
    with pytest.raises(ConfigError, match=r"no step 'chrage'.*'before', 'charge'"):
        task.retry(from_step="chrage")
    assert task.retry(from_step="charge")
    drain(app)
    assert [name for name, _ in keys[6:]] == ["charge", "ship"]
    assert len({uuid.UUID(key) for _, key in keys}) == 5


def test_a_retry_may_start_from_the_step_that_raised(app, calls):
    keys = set()

    @app.task
    def job():
        me = current_task()
        me.step("charge", lambda: keys.add(me.idempotency_key) or calls.fail("charge", 2))

    task = job.enqueue()
    failure_of(app, task)
    assert task.retry(from_step="charge")
    drain(app)
    assert len(keys) == 2


def test_a_later_task_of_the_same_id_has_other_keys_and_no_steps(app):
    keys = []

    @app.task(result_ttl=0)
    def job():
        current_task().step("pay", lambda: keys.append(current_task().idempotency_key))

    for _ in range(2):
        job.options(task_id="order 7").enqueue()
        drain(app)
    assert len(set(keys)) == 2


class Model(BaseModel):
    count: int


def invalid_model():
    with pytest.raises(ValidationError) as raised:
        Model(count="{many}")
    return raised.value


def local_error():
    class Local(KeyError):
        pass

    return Local("gone")


@pytest.mark.parametrize(
    "error",
    [
        Declined(51, card="4242"),
        FileNotFoundError(errno.ENOENT, "No such file", "a.txt"),
        KeyError("missing"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        TaskFailed("7", "cancelled", None),
        local_error(),
        HTTPError("http://site.example", 404, "Not Found", {}, None),
        invalid_model(),
        ExceptionGroup("several", [ValueError(1), Declined(5, card="1")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_caught_exception_is_raised_again_without_running_its_step(app, calls, error):
    caught = []

    @app.task
    def job():
        me = current_task()
        try:
            me.step("charge", calls.fail, "charge", error=error)
        except Exception as raised:
            caught.append(raised)
            me.sleep("think", 60)

    task = job.enqueue()
    drain(app)
    first, again = caught
    assert (calls, first, task.info().steps[0].status) == (["charge"], error, "failed")
    assert isinstance(again, type(error))
    if isinstance(error, UnicodeDecodeError | HTTPError):  # parts of them are no JSON
        assert (getattr(again, "code", 404), str(again)) == (404, str(error))
    elif isinstance(error, ValidationError):
        assert again.errors() == error.errors(include_url=False)
    elif isinstance(error, ExceptionGroup):
        assert ([*map(type, again.exceptions)], str(again)) == ([ValueError, Declined], str(error))
    else:
        assert (type(again), str(again), again.args) == (type(error), str(error), error.args)
        assert vars(error).items() <= vars(again).items()
        assert getattr(again, "errno", None) == getattr(error, "errno", None)


@pytest.mark.parametrize("wraps", [False, True])
def test_a_saved_exception_that_escapes_fails_at_once_and_retry_forgets_it(app, calls, wraps):
    @app.task
    def job():
        me = current_task()
        try:
            return me.step("charge", calls.fail, "charge", times=1)
        except ConnectionError as error:
            me.step("apologise", calls.give, "sorry")
            if wraps:
                raise RuntimeError("no payment") from error
            raise

    task = job.enqueue()
    assert failure_of(app, task).attempt == 1
    task.retry()
    drain(app)
    assert (task.result(), calls) == ("charge", ["charge", "sorry", "charge"])


@pytest.mark.parametrize("steering", [Later(5), RetryIn(5)], ids=["Later", "RetryIn"])
def test_steering_exceptions_are_never_saved(app, calls, steering):
    @app.task
    def job():
        me = current_task()
        try:
            return me.step("poll", calls.fail, "poll", times=1, error=steering)
        finally:
            me.step("note", calls.give, "note")

    task = job.enqueue()
    drain(app)
    assert (task.result(), calls) == ("poll", ["poll", "note", "poll"])


def test_a_step_that_fails_on_a_thread_beside_others_is_retried(app, calls):
    @app.task
    def job():
        me = current_task()
        with ThreadPoolExecutor(1) as pool:
            jobs = [pool.submit(me.step, n, calls.fail, n, times=n == "a") for n in "ab"]
        return [one.result() for one in jobs]

    task = job.enqueue()
    drain(app)
    assert (task.result(), calls) == (["a", "b"], ["a", "b", "a"])


def test_a_cursor_begins_rounds_and_steps_before_it_stay(app, calls):
    keys = []

    @app.task
    def job():
        me = current_task()
        pages = me.step("count", calls.give, 3)
        me.emit("start")
        for page in range(me.cursor or 0, pages):
            me.step("fetch", lambda: keys.append(me.idempotency_key))
            me.emit(page)
            me.step("store", calls.fail, f"page {page}", times=1)
            me.save_cursor(page + 1)
        return me.cursor

    task = job.enqueue()
    drain(app)
    assert (task.result(), len(keys), len(set(keys)), calls.count(3)) == (3, 3, 3, 1)
    assert [event.data for event in task.stream()] == ["start", 0, 1, 2]
    assert [step.name for step in task.info().steps] == ["count"]


def test_a_retry_from_before_the_cursor_forgets_it(app, calls):
    @app.task
    def job():
        me = current_task()
        me.step("plan", calls.give, "plan")
        for page in range(me.cursor or 0, 2):
            me.step("fetch", calls.give, page)
            me.save_cursor(page + 1)
        calls.fail("end", times=2)

    task = job.enqueue()
    failure_of(app, task)
    task.retry(from_step="plan")
    drain(app)
    assert calls == ["plan", 0, 1, "end", "end", "plan", 0, 1, "end"]


def test_a_rerun_that_comes_to_the_same_save_stays_in_its_round(app, calls):
    @app.task
    def job():
        me = current_task()
        for page in range(me.cursor or 0, 2):
            me.save_cursor(page + 1)
        me.save_cursor(2)
        me.step("charge", calls.give, "charge")
        me.sleep("nap", 5)
        raise ConnectionError

    assert (failure_of(app, job.enqueue()).attempt, calls) == (2, ["charge"])


def test_a_loop_may_save_the_same_cursor_each_round(app, calls):
    @app.task
    def poll():
        me = current_task()
        while me.cursor is None or len(calls) < 3:
            me.save_cursor("polling")
            me.step("ask", calls.give, "ask")
            me.sleep("nap", 5)

    task = poll.enqueue()
    drain(app)
    assert (task.status(), len(calls)) == ("succeeded", 3)


def test_a_rerun_may_not_drop_a_round_that_it_has_not_read(app, calls):
    @app.task
    def job():
        me = current_task()
        for phase in "ab":
            me.save_cursor(phase)
            me.step("work", calls.give, phase)
        me.sleep("nap", 5)

    assert "Read me.cursor first" in failure_of(app, job.enqueue()).message
    assert calls == ["a", "b"]


def test_a_method_that_returns_self_carries_its_class(app):
    parse = app.task(name="parse")(
        lambda: current_task().step("parse", Model.model_validate, {"count": "2"}).count
    )
    task = parse.enqueue()
    drain(app)
    assert task.result() == 2


def inside_a_step(call):
    return lambda me: me.step("outer", call, me)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda me: me.step("id", uuid.uuid4), "PayloadError", "'id' ran.*UUID.*return annotation"),
        (lambda me: me.emit({1: 2}), "PayloadError", "event has the key 1"),
        (lambda me: me.save_cursor({3}), "PayloadError", "cursor is of type set"),
        (inside_a_step(lambda me: me.step("in", int)), "StepError", "inside the step 'outer'"),
        (inside_a_step(lambda me: me.sleep("in", 1)), "StepError", r"sleep\(\) is inside"),
        (inside_a_step(lambda me: me.cursor), "StepError", "first read of cursor is inside"),
        (lambda me: me.idempotency_key, "StepError", "is a step's"),
        (lambda me: me.step("sum", 1 + 1), "StepError", "then a function that it will call"),
        (lambda me: me.step(int, "1"), "StepError", "takes a name"),
        (lambda me: me.join(["7"]), "StepError", "not what this task's spawn"),
        (lambda me: me.step("", int), "ConfigError", "A step's name is ''"),
        (lambda me: me.sleep("nap", -1), "ConfigError", "A sleep's time is -1"),
        (lambda me: me.sleep("nap", datetime(2030, 1, 1)), "ConfigError", "naive"),
        (
            lambda me: [me.step("part", lambda: "x" * 7_000_000) for _ in range(5)],
            "LimitExceeded",
            "'part'.*over 32 MiB.*save_cursor",
        ),
    ],
)
def test_bad_use_names_its_cause(app, mistake, kind, words):
    task = app.task(name="job")(lambda: mistake(current_task())).enqueue()
    with pytest.raises(TaskFailed, match=words):
        drain(app)
    error = task.info().errors[-1]
    assert (error.type, error.attempt) == (kind, 2 if kind == "ConfigError" else 1)


def test_the_limit_on_steps_is_checked_before_one_runs_and_a_cursor_makes_room(
    app, calls, monkeypatch
):
    monkeypatch.setattr(progress, "MAX_STEPS", 5)

    @app.task
    def job(saves):
        me = current_task()
        for number in range(me.cursor or 0, 8):
            me.step("item", calls.give, number)
            if saves:
                me.save_cursor(number + 1)

    assert "over 5 steps" in failure_of(app, job.enqueue(False)).message
    assert len(calls) == 5
    task = job.enqueue(True)
    drain(app)
    assert task.status() == "succeeded"


def test_a_durable_call_outside_its_task_is_refused(app):
    kept = []
    app.task(name="job")(lambda: kept.append(current_task())).enqueue()
    drain(app)
    with pytest.raises(StepError, match="outside its task"):
        kept[0].step("late", int)


def test_a_handler_that_swallows_a_wait_runs_nothing_more_and_cannot_succeed(app, calls):
    seen = []

    @app.around_task
    def watch():
        try:
            seen.append((yield))
        except Exception as error:
            seen.append(error)
            raise

    @app.task
    def job():
        me = current_task()
        with suppress(BaseException):
            me.receive("go")
        with suppress(BaseException):
            me.step("after", calls.give, "after")
        return "done"

    task = job.enqueue()
    drain(app)
    assert (task.status(), calls, seen) == ("waiting", [], [])
    task.send("go")
    drain(app)
    assert (task.result(), calls, seen) == ("done", ["after"], ["done"])
