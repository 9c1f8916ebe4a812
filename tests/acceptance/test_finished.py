"""What real workers have finished is listed, and counted and timed by function."""

from collections import Counter

import pytest

FUNCTIONS = """
import asyncio, time

app = Conqueue(Configuration)

@app.task(queue="jobs", name="quick")
{define} quick():
    started = time.monotonic()
    {sleep}(0.001)
    return time.monotonic() - started

@app.task(queue="jobs", name="slow")
{define} slow():
    {sleep}(0.009)

@app.task(queue="jobs", name="broken", retries=0)
{define} broken():
    raise ValueError("it broke")

@app.on("task_failed")
def page_somebody(task, error):
    time.sleep(0.5)

app.worker().listen_tasks(burst=True)
"""
BLOCKING = {"define": "def", "sleep": "time.sleep"}
ASYNC = {"define": "async def", "sleep": "await asyncio.sleep"}


def check_each_function_has_its_own_time(project, client, style, **settings):
    tasks = [client.enqueue(name, queue="jobs") for name in ["quick", "slow"] * 30 + ["broken"]]
    worker = project.start_script(FUNCTIONS.format(**style), POOLSIZE_PER_WORKER=1, **settings)
    assert worker.wait(timeout=60) == 0
    broken, quick, slow = functions = client.queue("jobs").activity().functions
    assert [(one.type, one.succeeded, one.failed) for one in functions] == [
        ("broken", 0, 1),
        ("quick", 30, 0),
        ("slow", 30, 0),
    ]
    own_seconds = sum(task.result() for task in tasks[:60:2]) / 30
    assert 0.001 <= quick.run_seconds / quick.attempts < own_seconds + 0.008
    assert slow.run_seconds / slow.attempts >= 0.009
    assert broken.run_seconds < 0.5
    listed = client.queue("jobs").tasks("succeeded")
    assert Counter(task.info().type for task in listed) == {"quick": 30, "slow": 30}


def test_a_serial_child_times_each_function_of_a_claim(project, client):
    check_each_function_has_its_own_time(project, client, BLOCKING)


@pytest.mark.parametrize("style", [BLOCKING, ASYNC], ids=["threads", "coroutines"])
def test_a_concurrent_child_does_too(project, client, redis_server, style):
    check_each_function_has_its_own_time(project, client, style, CONCURRENCY=20)


def test_tasks_are_listed_newest_first_in_steps_of_any_size(project, client):
    tasks = [client.add_task("jobs", number, key=f"k{number}") for number in range(60)]
    for task in tasks:
        task.cancel()
    ended_at = {task.id: task.info().ended_at for task in tasks}
    for most in (1, 7, 1000):
        found, cursor = [], None
        while not found or cursor:
            glances, cursor = client._backend.store.scan_ended("jobs", "cancelled", cursor, most)
            found += [glance.id for glance in glances]
        assert sorted(found) == sorted(ended_at)
        assert [ended_at[one] for one in found] == sorted(ended_at.values(), reverse=True)
