"""Handlers that are coroutines, one at a time."""

import asyncio

import pytest

from conqueue import TaskFailed
from tests.support.ledger import Ledger


async def nap(seconds):
    try:
        await asyncio.sleep(seconds)
    finally:
        await asyncio.sleep(0)
        Ledger().note("cleaned up", seconds)
    return id(asyncio.get_running_loop())


def test_a_coroutine_is_awaited_on_one_loop(project, client):
    tasks = client.add_tasks("jobs", [0, 0.01, 0])
    project.drain({"jobs": nap}, POOLSIZE_PER_WORKER=1)
    [loop] = {task.result() for task in tasks}
    assert isinstance(loop, int)


def test_a_timeout_stops_a_coroutine_in_place(project, client, ledger):
    slow, quick = client.add_tasks("jobs", [60, 0])
    project.drain({"jobs": nap}, options={"timeout": 0.5, "retries": 0}, POOLSIZE_PER_WORKER=1)
    with pytest.raises(TaskFailed, match="TaskTimeout"):
        slow.result()
    assert quick.status() == "succeeded"
    assert ledger.entries("cleaned up", 60)[0].pid == ledger.entries("cleaned up", 0)[0].pid
