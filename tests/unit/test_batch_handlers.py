"""What a batch handler gets, and what becomes of its items."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conqueue import (
    ConfigError,
    Conqueue,
    ConqueueError,
    GiveUp,
    Later,
    PayloadError,
    RetryIn,
    TaskFailed,
    current_task,
)
from conqueue.testing import adrain, drain, in_memory
from conqueue.worker.child.batches.search import Search


@dataclass
class Row:
    day: date


@pytest.fixture
def app():
    with in_memory(Conqueue()) as app:
        yield app


def search(count, bad):
    """Returns the items that were charged, and the number of calls."""
    searching, charged, passed, calls = Search(range(count)), [], [], 0
    while part := searching.next_part():
        calls += 1
        if bad.isdisjoint(part):
            searching.go_to_the_end()
            passed += part
        else:
            charged += searching.note_failure(part)
    assert sorted(charged + passed) == list(range(count))
    return set(charged), calls


@settings(derandomize=True, deadline=None)
@given(
    st.integers(1, 1000).flatmap(
        lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), max_size=4))
    )
)
def test_up_to_four_bad_items_are_always_told_from_the_others(case):
    count, bad = case
    charged, calls = search(count, bad)
    assert charged == bad
    assert calls <= 6 + 20 * len(bad)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 500])
def test_when_all_fail_there_are_at_most_eight_calls(count):
    charged, calls = search(count, set(range(count)))
    assert (len(charged), calls <= 8) == (count, True)


def test_items_and_results_keep_their_types(app):
    calls = []

    @app.batch(queue="rows", size=3)
    def save(rows: list[Row]) -> list[date | Exception]:
        calls.append(len(rows))
        return [row.day for row in rows]

    days = [date(2030, 1, number) for number in range(1, 6)]
    tasks = [save.enqueue(Row(days[0])), *save.enqueue_many(map(Row, days[1:]))]
    assert drain(app) == 5
    assert calls == [3, 2]
    assert [app.client().get_task(task.id).result() for task in tasks] == days
    assert save([Row(days[0])]) == days[:1]
    with pytest.raises(PayloadError, match="Row"):
        save.enqueue("no row")


def test_an_item_that_cannot_be_read_fails_alone(app):
    @app.batch(queue="rows")
    def save(rows: list[Row]) -> None: ...

    bad, good = app.client().add_tasks("rows", [{"day": "never"}, {"day": "2030-01-01"}])
    drain(app, allow_failure=True)
    assert (bad.status(), good.status()) == ("failed", "succeeded")


def test_an_exception_in_the_list_is_that_items_alone(app):
    calls, failed = [], []
    app.on("task_failed")(lambda task, error: failed.append((task.data, type(error))))

    @app.batch(retries=1)
    def save(items):
        calls.append(items)
        answers = {"flaky": ValueError(), "hopeless": GiveUp(), "early": Later(60)}
        return [answers.get(item, item) if len(calls) == 1 else item for item in items]

    tasks = save.enqueue_many(["good", "flaky", "hopeless", "early"])
    drain(app, allow_failure=True)
    assert calls[1:] == [["flaky"], ["early"]]
    assert [len(task.info().errors) for task in tasks] == [0, 1, 1, 0]
    assert failed == [("hopeless", GiveUp)]


def test_one_bad_item_uses_up_no_others_retries(app, caplog):
    @app.batch(size=500, retries=0)
    def save(rows):
        if any(row.pop("n") == 123 for row in rows):  # each call gets fresh copies
            raise ValueError("bad row")

    tasks = save.enqueue_many({"n": number} for number in range(500))
    with pytest.raises(TaskFailed, match="bad row") as raised:
        drain(app)
    assert raised.value.task_id == tasks.pop(123).id
    assert {(task.status(), task.info().attempts) for task in tasks} == {("succeeded", 1)}
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR"]


def test_an_outage_makes_no_storm_of_calls_or_of_log_lines(app, caplog):
    calls = []

    @app.batch(size=500, retries=0)
    def save(rows):
        calls.append(len(rows))
        raise ConnectionError("down")

    save.enqueue_many(range(500))
    drain(app, allow_failure=True)
    assert (len(calls), app.client().queue("save").stats().failed) == (8, 500)
    assert sum(record.levelno == logging.ERROR for record in caplog.records) <= 6


@pytest.mark.parametrize(("error", "retry_on"), [(GiveUp, None), (ValueError, ConnectionError)])
def test_an_error_that_is_never_retried_fails_no_good_item_among_many_bad(app, error, retry_on):
    good = {0, 21, 39}

    @app.batch(retry_on=retry_on)
    def save(rows):
        if not good.issuperset(rows):
            raise error("bad row")

    tasks = save.enqueue_many(range(40))
    drain(app, allow_failure=True)
    assert {row for row, task in enumerate(tasks) if task.status() == "succeeded"} == good


def test_retry_in_from_one_item_charges_no_other(app):
    @app.batch(retries=1)
    def save(rows):
        if 3 in rows:
            raise RetryIn(60)

    tasks = save.enqueue_many(range(8))
    drain(app, allow_failure=True)
    assert [len(task.info().errors) for task in tasks] == [0, 0, 0, 2, 0, 0, 0, 0]


def test_the_decorators_options_apply_however_an_item_is_added(app):
    app.batch(queue="rows", unique=str, priority=5)(_returning(None))
    tasks = [app.client().add_task("rows", 1), *app.client().add_tasks("rows", [1])]
    assert ([task.is_new for task in tasks], tasks[0].info().priority) == ([True, False], 5)


def test_later_puts_off_the_whole_call(app):
    calls = []

    @app.batch(retries=0)
    def save(rows):
        calls.append(len(rows))
        if len(calls) == 1:
            raise Later(60)

    save.enqueue_many(range(9))
    drain(app)
    assert calls == [9, 9]


@pytest.mark.parametrize(("value", "words"), [([1], "a list of 1"), (3, "a value of type int")])
def test_a_result_of_the_wrong_length_is_named_and_stored_for_none(app, value, words):
    handler = _returning(value)
    save = app.batch(queue="rows", retries=0)(handler)
    tasks = save.enqueue_many(range(3))
    with pytest.raises(TaskFailed, match=f"got 3 items and returned {words}"):
        drain(app)
    assert ({task.status() for task in tasks}, handler.calls) == ({"failed"}, 1)


def _returning(value):
    def save(rows):
        save.calls += 1
        return value

    save.calls = 0
    return save


def test_each_item_keeps_its_own_options_and_may_have_any_result(app):
    @app.batch()
    def save(rows):
        return ["x" * 50_000, {1}, "short", "gone"]

    tasks = [*save.enqueue_many(range(3)), save.options(result_ttl=0).enqueue(3)]
    drain(app)
    assert (len(tasks[0].result()), tasks[2].result()) == (50_000, "short")
    with pytest.raises(PayloadError, match="not stored"):
        tasks[1].result()
    with pytest.raises(LookupError):
        tasks[3].status()


def test_a_call_speaks_only_for_what_its_items_share(app):
    seen = []

    @app.around_task
    def note(task):
        seen.append((task.meta, task.key, [(item.id, item.meta["tenant"]) for item in task.items]))
        yield

    save = app.batch(queue="rows")(_returning(None))
    tasks = [save.options(meta={"tenant": n, "zone": 1}, key=n).enqueue(n) for n in (1, 2)]
    drain(app)
    assert seen == [({"zone": 1}, None, [(tasks[0].id, 1), (tasks[1].id, 2)])]


def test_durable_calls_are_refused(app):
    @app.batch(retries=0)
    def save(rows):
        current_task().items[-1].sleep("nap", 1) if rows[0] else current_task().step("x", int)

    for item in (0, 1):
        save.enqueue_many([item] * 3)
        with pytest.raises(TaskFailed, match="cannot make durable calls"):
            drain(app)


def test_every_item_may_add_its_successor_under_its_own_unique_string(app):
    seen = []

    @app.batch(unique=lambda item: item[0])
    def poll(items):
        seen.append(items)
        poll.enqueue_many([name, 2] for name, round in items if round == 1)

    poll.enqueue_many([["a", 1], ["b", 1]])
    drain(app)
    assert seen[1] == [["a", 2], ["b", 2]]


def test_a_durable_task_can_spawn_and_join_items(app):
    @app.batch()
    def following(rows: list[Row]) -> list[date]:
        return [row.day.replace(day=2) for row in rows]

    @app.task
    def parent() -> list[date]:
        me = current_task()
        return me.join([me.spawn(n, following, Row(date(2030, n, 1))) for n in (1, 2)])

    task = parent.enqueue()
    drain(app)
    assert task.result() == [date(2030, 1, 2), date(2030, 2, 2)]


def test_async_handlers_and_adds(app):
    @app.batch()
    async def double(numbers: list[int]) -> list[int]:
        return [2 * number for number in numbers]

    async def main():
        tasks = [await double.aenqueue(1), *await double.aenqueue_many([2, 3])]
        await adrain(app)
        return [await task.result() for task in tasks]

    assert asyncio.run(main()) == [2, 4, 6]


def test_register_task_takes_a_size_and_a_wait(app):
    calls = []
    app.worker().register_task("rows", calls.append, batch_size=2, batch_wait=60)
    app.client().add_tasks("rows", range(3))
    drain(app)
    assert calls == [[0, 1], [2]]


def test_a_batch_handler_owns_its_queue(app):
    app.batch(queue="rows")(_returning(None))
    app.task(queue="mail", name="mail")(print)
    for clash in (
        lambda: app.task(queue="rows", name="other")(print),
        lambda: app.batch(queue="rows")(search_one),
        lambda: app.batch(queue="mail")(search_one),
        lambda: app.worker().register_task("mail", print, batch_size=2),
    ):
        with pytest.raises(ConfigError, match="to itself"):
            clash()
    with pytest.raises(ConfigError, match="has a batch handler"):
        app.client().enqueue("mail", queue="rows")
    Conqueue(app.config).client().enqueue("mail", queue="rows")
    with pytest.raises(ConqueueError, match="has a batch handler"):
        drain(app)


def search_one(items): ...


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda app: app.batch(size=1001), "size is 1001.*from 1 to 1000"),
        (lambda app: app.batch(wait=-1), "wait is -1"),
        (lambda app: app.batch(search_one), "options take keywords"),
        (lambda app: app.batch()(search), "one list of items"),
        (lambda app: app.worker().register_task("q", print, batch_size=0), "batch_size is 0"),
    ],
)
def test_a_mistake_is_named(app, make, complaint):
    with pytest.raises(ConfigError, match=complaint):
        make(app)
