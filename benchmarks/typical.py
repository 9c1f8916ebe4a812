"""The typical task, as far as it is the same on every system."""

import random
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import probe

TIMEOUT = 30
RETRIES = 3
RESULT_TTL = 500  # conqueue's default
TRACE = ContextVar("trace")
RECEIPT = random.Random(0).randbytes(445).hex()  # brings the result's JSON to 1 KB


@dataclass
class Order:
    number: int
    customer: str
    total: float
    express: bool
    note: str


def traceparent():
    return f"00-{random.getrandbits(128):032x}-{random.getrandbits(64):016x}-01"


def calls(count):
    """An order and a trace for each task."""
    return [
        (Order(n, f"customer-{n}@example.com", n / 4, n % 2 == 0, probe.PAYLOAD), traceparent())
        for n in range(count)
    ]


@contextmanager
def traced(trace):
    token = TRACE.set(trace)
    try:
        yield
    finally:
        TRACE.reset(token)


def confirm(order: Order) -> dict:
    """It raises, and so is not counted, unless it has an Order and a hook has set the trace."""
    result = {"order": order.number, "status": "sent", "trace": TRACE.get(), "receipt": RECEIPT}
    probe.noop(order)
    return result


async def confirm_async(order: Order) -> dict:
    return confirm(order)
