"""One handler in two forms. Its payload is [name, what to do]."""

import asyncio
import ctypes
import time

from conqueue import current_task
from tests.support.ledger import Ledger


def plain(data):
    name, action = begin(data)
    try:
        while action == "hold" and not Ledger().gate_is_open("all"):
            time.sleep(0.05)
        time.sleep(action if isinstance(action, float) else 0)
    finally:
        Ledger().note("left", name)
    return end(name)


async def coroutine(data):
    name, action = begin(data)
    try:
        while action == "hold" and not Ledger().gate_is_open("all"):
            await asyncio.sleep(0.05)
        await asyncio.sleep(action if isinstance(action, float) else 0)
    finally:
        Ledger().note("left", name)
    return end(name)


def begin(data):
    name, action = data
    Ledger().note("start", name, key=current_task().key)
    if action == "block":
        while True:
            ctypes.CDLL(None).usleep(20_000)  # no pool can patch this
    if action == "keep the GIL":
        lock = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(lock)
    if action == "segfault":
        ctypes.string_at(0)
    if action == "exit":
        raise SystemExit(3)
    return data


def end(name):
    Ledger().note("end", name)
    return current_task().id
