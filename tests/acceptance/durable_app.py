"""Durable tasks for test_durable.py. Only workers import this.

A plan is a list of calls, each [method, name] and perhaps one argument.
"""

import asyncio
import ctypes
import os
import signal
import time

from conqueue import Conqueue, current_task
from tests.support.ledger import Ledger
from tests.support.settings import given_configuration

app = Conqueue(given_configuration())


def work(name, how=None):
    ledger = Ledger()
    ledger.note("step", name, key=current_task().idempotency_key)
    is_first = len(ledger.entries("step", name)) == 1
    if how == "hold" and is_first:
        ledger.wait_at_gate(name)
    elif how == "crash" and is_first:
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "hang" and is_first:
        lock = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(lock)
    elif how == "fail" and is_first:
        raise ConnectionError
    return name


def pause(name):
    """Outside any step, and only the first time."""
    Ledger().note("paused", name)
    if len(Ledger().entries("paused", name)) == 1:
        Ledger().wait_at_gate(name)


@app.task(name="plain")
def plain(*plan):
    me, values = current_task(), []
    calls = {
        "step": lambda name, how=None: me.step(name, work, name, how),
        "pause": pause,
        "children": lambda name, plans: me.join(
            [me.spawn(name, plain.options(key=n or None), *one) for n, one in enumerate(plans)]
        ),
    }
    try:
        for method, *arguments in plan:
            values.append((calls.get(method) or getattr(me, method))(*arguments))
    finally:
        Ledger().note("left", me.id)
    return values


@app.task(name="coroutine")
async def coroutine(*plan):
    me, values = current_task(), []
    for method, *arguments in plan:
        if method == "step":
            values.append(await me.astep(arguments[0], work, *arguments))
        elif method == "children":
            name, plans = arguments
            spawns = (me.aspawn(f"{name} {n}", coroutine, *one) for n, one in enumerate(plans))
            values.append(await me.ajoin(await asyncio.gather(*spawns)))
        else:
            values.append(await getattr(me, f"a{method}")(*arguments))
    return values


@app.task(name="cleans_up")
def cleans_up():
    me = current_task()
    try:
        me.step("work", work, "work", "hold")
    finally:
        me.step("release", work, "release")


@app.task(name="listens")
def listens():
    current_task().receive("go")


@app.task(name="crawl")
def crawl(page, size):
    Ledger().note("page", page)
    time.sleep(0.001)
    for link in (2 * page % size, (2 * page + 1) % size):
        crawl.options(group=current_task().group, unique=link, key=link % 7).enqueue(link, size)
