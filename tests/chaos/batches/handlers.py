"""The batch handlers. An item is a task of the usual load, so the usual audit covers it too.

A payload is the item's number; that of a *poison* item is its number and its vice.
"""

import asyncio
import time

from tests.chaos.handlers import VICES
from tests.chaos.marks import note

ITEM_QUEUE, ASYNC_ITEM_QUEUE = "items", "items-async"
ITEM_QUEUES = (ITEM_QUEUE, ASYNC_ITEM_QUEUE)
# It makes the call raise, or gets an exception for its result, or takes the process with it.
POISONS = ("raise", "reject", "crash")
_CALL_SECONDS = 0.05


class Poisoned(Exception):
    """Its message is the poison item's number."""


def declare_batches(app):
    """With no retries, an item that is charged for another's fault fails, and so is seen."""
    options = {"size": 40, "wait": 0.2, "retries": 0, "result_ttl": 86400}
    app.batch(queue=ITEM_QUEUE, **options)(save)
    app.batch(queue=ASYNC_ITEM_QUEUE, **options)(async_save)


def result_of(number):
    return f"saved {number}"


def save(items):
    vices = _begin(items)
    time.sleep(_CALL_SECONDS)
    return _end(vices)


async def async_save(items):
    vices = _begin(items)
    await asyncio.sleep(_CALL_SECONDS)
    return _end(vices)


def _begin(items):
    """A call that raises is no run of its other items, which must be tried again."""
    vices = [item if isinstance(item, list) else (item, None) for item in items]
    for number, vice in vices:
        if vice == "raise":
            note(number, ended=False)
            raise Poisoned(number)
    for number, _ in vices:
        note(number, ended=False)
    for number, vice in vices:
        if vice == "crash":
            VICES[vice](number)
    return vices


def _end(vices):
    for number, vice in vices:
        if not vice:
            note(number, ended=True)
    return [Poisoned(number) if vice else result_of(number) for number, vice in vices]
