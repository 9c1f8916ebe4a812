"""Durable calls that run at once."""

import asyncio
import gc
import threading

import pytest

from conqueue import TaskFailed, current_task
from conqueue.testing import adrain, drain


async def slowly(calls, name, seconds=0.05, times=0):
    await asyncio.sleep(seconds)
    return calls.fail(name, times)


async def together(*calls):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call) for call in calls]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("run_all", [asyncio.gather, together])
def test_a_task_leaves_once_its_steps_have_ended_and_wakes_for_any_wait(app, calls, run_all):
    @app.task
    async def job():
        me = current_task()

        async def work():
            return [await me.astep(name, slowly, calls, name) for name in ("a", "b")]

        async def answer(name):
            return await me.astep(f"use {name}", calls.give, await me.areceive(name))

        return await run_all(answer("first"), work(), answer("second"))

    task = job.enqueue()
    drain(app)
    assert (calls, task.info().waiting_for) == (["a", "b"], "first, second")
    task.send("second", 2)
    drain(app)
    assert (calls[2:], task.info().waiting_for) == ([2], "first")
    task.send("first", 1)
    drain(app)
    assert task.result() == [1, ["a", "b"], 2]


def test_waits_may_race(app, caplog):
    @app.task
    async def job():
        me = current_task()
        waits = [asyncio.create_task(me.areceive(name)) for name in ("yes", "no")]
        done, losers = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for loser in losers:
            loser.cancel()
        return done.pop().result()

    task = job.enqueue()
    drain(app)
    task.send("no", "too dear")
    drain(app)
    gc.collect()
    assert (task.result(), caplog.records) == ("too dear", [])


@pytest.mark.parametrize("drains_between", [True, False])
def test_the_loser_of_a_race_takes_no_later_message(app, drains_between):
    @app.task
    async def chat():
        me, heard = current_task(), []
        while "stop" not in heard:
            waits = [asyncio.create_task(me.areceive(name)) for name in ("say", "stop")]
            done, losers = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for loser in losers:
                loser.cancel()
            heard += [wait.result() for wait in waits if wait in done]
        await me.asleep("rerun", 5)
        return heard

    task = chat.enqueue()
    drain(app)
    for name, text in (("say", "one"), ("say", "two"), ("stop", "stop")):
        task.send(name, text)
        if drains_between:
            drain(app)
    drain(app)
    heard = task.result(timeout=0)
    assert heard == ["one", "two", "stop"] if drains_between else "stop" in heard
    taken = [step.value for step in task.info().steps if step.kind == "receive" and step.value]
    assert sorted(taken) == sorted(heard)


def test_a_wait_that_is_cancelled_on_its_way_to_the_store_takes_no_message(app):
    @app.task
    async def job():
        me = current_task()
        await me.astep("first", int)
        with me._run().progress._lock:  # as when another call is at the store
            loser = asyncio.create_task(me.areceive("go"))
            await asyncio.sleep(0.02)
            loser.cancel()
            await asyncio.wait([loser])
        await me.asleep("pause", 1)
        return await me.areceive("go")

    task = job.enqueue()
    task.send("go", "the only one")
    drain(app)
    assert task.result(timeout=0) == "the only one"


def test_a_wait_that_an_error_has_cancelled_goes_on_at_the_retry(app, calls):
    @app.task
    async def job():
        me = current_task()
        return await together(me.astep("a", slowly, calls, "a", 0.05, 1), me.areceive("go"))

    task = job.enqueue()
    drain(app)
    assert task.info().waiting_for == "go"
    task.send("go", 1)
    drain(app)
    assert task.result(timeout=0) == ["a", 1]


def test_a_step_that_always_fails_beside_a_wait_uses_up_the_retries(app, calls):
    async def down():
        calls.fail("down")

    @app.task
    async def job():
        me = current_task()
        await me.astep("first", int)
        await asyncio.gather(me.astep("down", down), me.areceive("go"))

    task = job.enqueue()
    drain(app, allow_failure=True)
    assert (task.status(), len(calls)) == ("failed", 2)


def test_branches_may_not_share_a_name_and_each_counts_its_own_emits(app, calls):
    @app.task
    async def job(suffix):
        me = current_task()

        async def approve(item):
            await me.aemit(f"{item} asked")
            await me.areceive(item)
            await me.aemit(f"{item} approved")
            await me.astep("ship" + suffix.format(item), calls.give, item)

        await asyncio.gather(approve("a"), approve("b"))

    tasks = job.enqueue(" {}"), job.enqueue("")
    for item in "ba":
        drain(app)
        for task in tasks:
            task.send(item)
    drain(app, allow_failure=True)
    events = [event.data for event in tasks[0].stream()]
    assert events == ["a asked", "b asked", "b approved", "a approved"]
    assert "or in branches that do" in tasks[1].info().errors[-1].message
    assert calls == ["b", "b", "a"]


def test_one_name_may_follow_itself_in_new_coroutines(app, calls):
    @app.task
    async def job():
        me = current_task()
        for number in range(3):
            await asyncio.gather(me.astep("a", calls.give, number), me.astep("b", int))
            await me.astep("a", int)

    job.enqueue()
    drain(app)
    assert calls == [0, 1, 2]


def test_steps_beside_one_that_fails_are_saved_and_it_is_retried(app, calls):
    @app.task
    async def job():
        me, room = current_task(), asyncio.Semaphore(2)

        async def run(name, seconds, times=0):
            async with room:
                return await me.astep(name, slowly, calls, name, seconds, times)

        return await asyncio.gather(run("bad", 0, 1), run("slow", 0.2), run("next", 0))

    task = job.enqueue()
    drain(app)
    assert task.result() == ["bad", "slow", "next"]
    assert sorted(calls) == ["bad", "bad", "next", "slow"]


def test_a_step_that_fails_in_the_background_is_retried(app, calls):
    @app.task
    async def job():
        me = current_task()
        background = asyncio.create_task(me.astep("bad", slowly, calls, "bad", 0, 1))
        for name in "ab":
            await me.astep(name, slowly, calls, name)
        return await background

    task = job.enqueue()
    drain(app)
    assert (task.result(), calls) == ("bad", ["bad", "a", "b", "bad"])


@pytest.mark.parametrize("undoes_together", [False, True])
def test_an_exception_that_gather_has_returned_counts_as_caught(app, calls, undoes_together):
    @app.task
    async def job():
        me = current_task()
        steps = [
            me.astep(name, slowly, calls, name, 0, name == "hotel") for name in ("flight", "hotel")
        ]
        _, error = await asyncio.gather(*steps, return_exceptions=True)
        undo = me.astep("undo", calls.give, "undo")
        await (asyncio.gather(undo) if undoes_together else undo)
        raise error

    task = job.enqueue()
    drain(app, allow_failure=True)
    assert (task.info().attempts, sorted(calls)) == (1, ["flight", "hotel", "undo"])


def test_every_call_works_under_adrain_and_with_the_async_client(app):
    loops = []

    @app.around_add
    async def note_loop():
        loops.append(asyncio.get_running_loop())
        yield

    @app.task
    async def double(number):
        return 2 * number

    @app.task
    async def job():
        me = current_task()
        assert await me.astep("where", threading.get_ident) != threading.get_ident()
        if me.cursor is None:
            await me.asleep("nap", 60)
            await me.asave_cursor(await me.areceive("number"))
        await me.aemit(me.cursor)
        return await me.ajoin([await me.aspawn("double", double, me.cursor)])

    async def test():
        client = app.async_client()
        async with client.group() as group:
            task = await job.options(group=group).aenqueue()
        assert await task.send("number", 21)
        await adrain(app)
        assert set(loops) == {asyncio.get_running_loop()}
        return await task.result(), [one.data async for one in task.stream()], await group.wait()

    result, events, stats = asyncio.run(test())
    assert (result, events, stats.status) == ([42], [21], "succeeded")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda me: asyncio.gather(me.astep("a", int), me.astep("a", int)), "Two calls of step"),
        (lambda me: me.step("a", int), r"block the event loop.*await me.astep"),
        (lambda me: me.emit(1), r"await me.aemit"),
        (lambda me: me.astep("a", asyncio.sleep(0)), "a function that it will call"),
        (lambda me: asyncio.gather(me.astep("a", int), me.asave_cursor(1)), "would drop the step"),
    ],
)
def test_bad_use_fails_the_task_at_once(app, mistake, words):
    @app.task
    async def job():
        await mistake(current_task())

    task = job.enqueue()
    with pytest.raises(TaskFailed, match=words):
        drain(app)
    assert task.info().attempts == 1
