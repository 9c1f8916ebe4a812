"""Batch handlers for test_batch_handlers.py. Workers import this."""

import asyncio
import contextlib
import os
import signal
import time

from tests.support.ledger import Ledger


def blocking(items):
    Ledger().note("call", "start", items=items)
    if "crash" in items:
        os.kill(os.getpid(), signal.SIGKILL)
    if "raise" in items:
        raise ValueError("bad item")
    if "hang" in items:
        time.sleep(300)
    while "ignore" in items:
        with contextlib.suppress(BaseException):
            time.sleep(300)
    if "hold" in items:
        Ledger().wait_at_gate("hold")
    Ledger().note("call", "end")
    return [f"{item} done" for item in items]


async def awaiting(items):
    if "hang" in items:
        await asyncio.sleep(300)
    return await asyncio.to_thread(blocking, items)
