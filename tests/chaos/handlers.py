"""What the tasks do. A payload is the task's number; a bad task's is its number and its vice."""

import asyncio
import ctypes
import logging
import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.chaos.marks import note

HUGE_BYTES = 3_000_000
MAX_RUNNING = 4
QUEUES = {
    "keyed": {"max_running_per_key": 2},
    "ordered": {"ordered": True},
    "orders-in-turn": {"ordered": True},
    "limited": {"max_running": MAX_RUNNING},
}


@contextmanager
def noted(number):
    note(number, ended=False)
    yield
    note(number, ended=True)


def quick(number):
    with noted(number):
        pass


def mixed(number):
    with noted(number):
        if number % 5 == 0:
            time.sleep(0.06)


def slow(number):
    with noted(number):
        time.sleep(0.1)


def long(number):
    with noted(number):
        time.sleep(2 + number % 4)


def chatty(number):
    with noted(number):
        logging.getLogger("chatty").info("Task %d says %s", number, "la " * 500)


async def waiting(number):
    with noted(number):
        await asyncio.sleep(0.6)


def bad(payload):
    number, vice = payload
    note(number, ended=False)
    pid = os.getpid()
    result = VICES[vice](number)
    if os.getpid() == pid:
        note(number, ended=True)
    return result


def _crash(number):
    ctypes.string_at(0)


def _hang(number):
    """Every other one also swallows its timeout."""
    while number % 2:
        with suppress(BaseException):
            time.sleep(3600)
    time.sleep(3600)


def _fork(number):
    # Only once, or a copy that is allowed to run tasks could fill the machine with copies.
    with suppress(FileExistsError):
        Path(f"{number}.forked").touch(exist_ok=False)
        os.fork()


def _huge(number):
    return "x" * HUGE_BYTES


VICES = {"crash": _crash, "hang": _hang, "fork": _fork, "huge": _huge}
# The last two are for batch items. The other bad tasks must succeed, like any task.
FATAL_VICES = ("crash", "hang", "raise", "reject")

_LIMITED = {"ordered": quick, "limited": slow, "chatty": chatty, "keyed": quick}
_SERIAL = {"bad": bad, "long": long, "slow": slow, "later": quick, **_LIMITED, "plain": quick}
_CONCURRENT = {"bad-threads": bad, "long-threads": long, "threads": slow, **_LIMITED}
# In order of priority. Each worker has a queue to itself, or the nearest would take nearly every
# task, and faults would find the others idle.
NEAR = {"mixed": mixed, **_SERIAL}
FAR = {**_SERIAL, "mixed-far": mixed}
WIDE = {"bad-wide": bad, "async": waiting, **_CONCURRENT}
THIN = {"async-thin": waiting, "bad-thin": bad, **_CONCURRENT}
