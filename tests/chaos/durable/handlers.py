"""What the durable tasks do. Each gets a name; that of a child or a member is "OWNER/NUMBER"."""

import asyncio
import itertools
import os
import time
from contextlib import suppress

from conqueue import Conqueue, GroupEnded, StoreError
from tests.chaos.durable.calls import noted
from tests.chaos.evidence import Act
from tests.chaos.marks import WORKER_VARIABLE

# Several workers serve each of the first two, so a frozen one's tasks go on elsewhere.
SYNC_QUEUE, ASYNC_QUEUE, SOLO_QUEUE = "durable", "durable-async", "durable-solo"
MESSAGES = 5  # they are the numbers from 1 to this
PAGES = 8
CHILD_STEP = "work"
_CHILDREN = 3
_ROUNDS = 6
# The steps before a sleep, and those after it. Each version adds, drops and reorders some.
_VERSIONS = [("abc", "de"), ("cxa", "eb")]

app = Conqueue()  # the worker's script gives it its settings
task = app.task(result_ttl=86400)  # streams are read when the run is over, however long it is


@task
def pipeline(name):
    before, after = _version()
    with noted(name) as me:
        me.emit("begun")
        for step in before:
            me.step(step, emits=step == "a")
        me.emit("tired")
        me.task.sleep("nap", 0.3)
        for step in after:
            me.step(step)
        me.task.sleep("blink", 0.01)
        me.emit("done")


@task
async def async_pipeline(name):
    before, after = _version()
    with noted(name) as me:
        await me.aemit("begun")
        await asyncio.gather(*(me.astep(step, emits=step == "a") for step in before))
        await me.aemit("tired")
        await asyncio.gather(me.task.asleep("nap", 0.5), me.astep("beside the nap"))
        for step in after:
            await me.astep(step)
        await me.aemit("done")


@task
def listener(name):
    """Its waits have no timeout, so one that is forgotten leaves it stuck."""
    with noted(name) as me:
        turns = itertools.count()
        while me.receive() != MESSAGES:
            me.step(f"answer {next(turns)}")
        me.receive(timeout=0.1)  # for a copy of the last


@task
async def async_listener(name):
    """Messages race its timeouts too."""
    with noted(name) as me:
        turns = itertools.count()
        while (await me.areceive(timeout=0.1) or await me.areceive()) != MESSAGES:
            await me.aemit(f"heard {next(turns)}")
        await me.areceive(timeout=0.1)


@task
def parent(name):
    with noted(name) as me:
        children = _children(name, child, me.task.queue)
        me.join({own: me.spawn(own, function) for own, function in children})
        me.step("sum up")


@task
async def async_parent(name):
    with noted(name) as me:
        children = _children(name, async_child, me.task.queue)
        await me.ajoin({own: await me.aspawn(own, function) for own, function in children})
        await me.astep("sum up")


@task
def child(name):
    with noted(name) as me:
        return me.step(CHILD_STEP)


@task
async def async_child(name):
    with noted(name) as me:
        return await me.astep(CHILD_STEP)


@task
def loop(name):
    with noted(name) as me:
        me.step("prepare")
        me.emit("begun")
        while (done := me.task.cursor or 0) < _ROUNDS:
            me.step(f"item {done}")
            me.emit(f"round {done}")
            if done % 3 == 1:
                me.task.sleep("rest", 0.1)
            me.task.save_cursor(done + 1)


@task
async def async_loop(name):
    """It spends its time between steps, so a frozen worker wakes up about to start one."""
    with noted(name) as me:
        while (done := me.task.cursor or 0) < _ROUNDS:
            for step in "ab":
                await asyncio.sleep(0.2)
                await me.astep(f"item {done}{step}", seconds=0)
            await me.aemit(f"round {done}")
            await me.task.asave_cursor(done + 1)


@task
def page(crawl, number):
    """Its links lead to every page, most of them by two ways, and back to the first."""
    with noted(f"{crawl}/{number}") as me, suppress(GroupEnded):  # a repeat may come that late
        for link in (2 * number + 1, 2 * number + 2, 0):
            _patiently(add_page, app.client(), me.task.group, crawl, link % PAGES)


@task
def report(crawl, group_id):
    with noted(crawl) as me:
        stats = _patiently(lambda: app.client().get_group(group_id).stats())
        counts = ("added", "unfinished", "succeeded", "failed", "cancelled", "expired")
        me.note(Act.COUNTED, value={name: n for name in counts if (n := getattr(stats, name))})


def add_page(client, group, crawl, number):
    """Safe to repeat, because of the unique string."""
    options = {"group": group, "unique": str(number), **_key(f"{crawl}/{number}", number)}
    client.enqueue(page, (crawl, number), queue=SYNC_QUEUE, **options)


def _version():
    """A worker's name ends in its number, so each has another version than the one it replaces."""
    return _VERSIONS[int(os.environ[WORKER_VARIABLE].rpartition("-")[2]) % len(_VERSIONS)]


def _children(name, function, queue):
    for number in range(_CHILDREN):
        own = f"{name}/{number}"
        yield own, function.options(queue=queue, **_key(own, number))


def _key(name, number):
    """A key puts a task in its own shard, and not in its parent's or its group's."""
    return {"key": name} if number % 3 else {}


def _patiently(call, *arguments):
    """An error would cause a retry, which the audit could not tell from a fault of the product."""
    while True:
        with suppress(StoreError):
            return call(*arguments)
        time.sleep(0.25)
