"""task_ended hooks under `drain`."""

import asyncio
from contextlib import contextmanager

import pytest

from conqueue import Conqueue, ConqueueError, GiveUp, Later, current_task, testing


@pytest.fixture
def app():
    with testing.in_memory(Conqueue()) as app:
        yield app


@pytest.fixture
def double(app):
    @app.task(result_ttl=0)
    def double(number: int) -> int:
        return 2 * number

    return double


def test_drain_runs_the_hooks_and_counts_only_tasks(app, double):
    endings, attempts = [], []

    @app.on("task_ended")
    async def note(info):
        await asyncio.sleep(0)
        endings.append((info.id, info.status, info.type, info.result))

    @app.around_task
    def count(task):
        attempts.append(task.id)
        yield

    done, cancelled = double.enqueue(2), double.enqueue(3)
    cancelled.cancel()
    expired = double.options(delay=120, expires=60).enqueue(4)
    assert (testing.drain(app), attempts) == (1, [done.id])
    assert endings == [
        (cancelled.id, "cancelled", double.name, None),
        (done.id, "succeeded", double.name, 4),
        (expired.id, "expired", double.name, None),
    ]


def test_a_hook_may_add_tasks_and_is_in_no_task_itself(app, double):
    results = []

    @app.on("task_ended")
    def go_on(info):
        with pytest.raises(ConqueueError, match="only in a handler"):
            current_task()
        results.append(info.result)
        if info.result < 8:
            double.options(unique="next").enqueue(info.result)

    double.enqueue(1)
    assert (testing.drain(app), results) == (3, [2, 4, 8])


@pytest.mark.parametrize("error", [OSError("down"), GiveUp("down"), Later(1)], ids=repr)
def test_a_hook_that_raises_makes_drain_raise_and_keeps_its_ending(app, double, error):
    errors, endings, failures = [error], [], []
    app.on("task_failed")(lambda: failures.append(1))

    @app.on("task_ended")
    def broken_at_first():
        if errors:
            raise errors.pop()

    app.on("task_ended")(lambda info: endings.append(info.id))
    task = double.enqueue(1)
    with pytest.raises(ConqueueError, match=rf"(?s){type(error).__name__}.*{task.id}"):
        testing.drain(app)
    assert (testing.drain(app), endings, failures) == (0, [task.id] * 2, [])


def test_an_adapter_can_wrap_each_run_of_a_hook(app, double):
    events = []

    @contextmanager
    def around():
        events.append("before")
        yield
        events.append("after")

    app.registry.around_hooks.append(around)
    app.on("task_ended")(lambda: events.append("hook"))
    double.enqueue_many([[1], [2]])
    testing.drain(app)
    assert events == ["before", "hook", "after"] * 2
