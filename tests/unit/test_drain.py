"""The test mode shows failures, and works in the tests that users write."""

import asyncio
import signal
import threading
import time
from contextvars import ContextVar

import pytest

from conqueue import Conqueue, ConqueueError, TaskFailed
from conqueue.testing import adrain, drain, in_memory


@pytest.fixture
def app():
    with in_memory(Conqueue(RETRY_BEHAVIOUR=(True, 1))) as app:
        yield app


def test_a_failure_is_raised_after_the_rest_have_run(app):
    @app.task
    def check(number):
        assert number > 0, "too small"

    bad = check.enqueue(0)
    dependent, good = check.options(depends_on=bad).enqueue(1), check.options(delay=9).enqueue(1)
    with pytest.raises(TaskFailed, match="AssertionError: too small") as raised:
        drain(app)
    assert (raised.value.task_id, type(raised.value.__cause__)) == (bad.id, AssertionError)
    assert (dependent.status(), good.status()) == ("failed", "succeeded")
    assert drain(app) == 0
    bad.retry()
    with pytest.raises(TaskFailed):
        drain(app)


def test_a_retry_that_succeeds_and_a_cancel_are_no_failures(app):
    numbers = iter(["one", "2"])
    parse = app.task(name="parse")(lambda: int(next(numbers)))
    task = parse.enqueue()
    parse.enqueue().cancel()
    assert (drain(app), task.result()) == (2, 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_ctrl_c_stops_it_and_the_task_can_run_again(app, is_async):
    starts = []

    def plain():
        starts.append(1)
        if len(starts) == 1:
            signal.raise_signal(signal.SIGINT)

    async def awaited():
        plain()

    task = app.task(awaited if is_async else plain).enqueue()
    with pytest.raises(KeyboardInterrupt):
        drain(app)
    assert (starts, task.status(), task.info().errors) == ([1], "queued", [])
    assert drain(app) == 1


def test_nothing_passes_from_a_task_or_a_hook_to_the_test(app):
    tenant = ContextVar("tenant", default=None)
    app.on("child_start")(lambda: tenant.set("hook"))
    app.task(name="work")(lambda: tenant.set("task") and None).enqueue()
    assert (drain(app), tenant.get()) == (1, None)


def test_drain_works_in_an_async_test(app):
    @app.task
    async def double(number):
        await asyncio.sleep(0)
        return 2 * number

    where = app.task(name="where")(lambda: threading.get_ident())

    async def users_test():
        tasks = [await double.aenqueue(4), await where.aenqueue()]
        drain(app)
        return [await task.result() for task in tasks]

    assert asyncio.run(users_test()) == [8, threading.get_ident()]


def test_adrain_runs_async_handlers_and_hooks_on_the_tests_loop(app):
    loops = []

    async def note():
        loops.append(asyncio.get_running_loop())

    app.on("child_start")(note)
    noting, broken = app.task(note), app.task(name="broken")(lambda: asyncio.run(1))

    async def users_test():
        noting.enqueue()
        assert await adrain(app) == 1
        assert loops == [asyncio.get_running_loop()] * 2
        broken.enqueue()
        with pytest.raises(TaskFailed, match="coroutine"):
            await adrain(app)

    asyncio.run(users_test())


def test_a_task_that_waits_for_a_result_gets_it(app):
    part = app.task(name="part")(lambda number: number + 1)

    @app.task
    def whole(number):
        return part.enqueue(number).result()

    @app.task
    async def gathered():
        tasks = [await whole.aenqueue(number) for number in (1, 2)]
        return await asyncio.gather(*(task.result() for task in tasks))

    task = gathered.enqueue()
    assert (drain(app), task.result()) == (5, [2, 3])
    whole.enqueue_many(zip(range(20)))
    with pytest.raises(ConqueueError, match=r"never end.*depends_on"):
        drain(app)


@pytest.mark.parametrize("waits", [False, True])
def test_tasks_in_a_queue_that_only_a_task_names_are_run(app, waits):
    @app.task
    def hop(left):
        if left:
            added = hop.options(queue=f"queue-{left}").enqueue(left - 1)
            return waits and added.result()
        return None

    hop.enqueue(2)
    assert drain(app) == 3


def test_a_schedule_in_code_can_be_run_with_no_worker(app):
    app.task(name="digest", every=3600)(lambda: "sent")
    task = app.client().run_schedule("digest")
    assert (drain(app), task.result()) == (1, "sent")


def test_it_lists_counts_and_times_tasks_by_function(app):
    @app.task(name="slow")
    def slow() -> set[int]:
        time.sleep(0.02)
        return {1}

    broken = app.task(name="broken")(lambda: 1 / 0)
    task, _ = slow.enqueue(), broken.enqueue()
    drain(app, allow_failure=True)
    queue = app.client().queue(task.info().queue)
    assert [(one.info().type, one.result()) for one in queue.tasks("succeeded")] == [("slow", {1})]
    functions = queue.activity().functions
    counts = [(one.type, one.succeeded, one.retried, one.failed, one.attempts) for one in functions]
    assert counts == [("broken", 0, 1, 1, 2), ("slow", 1, 0, 0, 1)]
    assert functions[1].run_seconds >= 0.02
