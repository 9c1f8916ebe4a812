"""The kinds of task whose cost to Redis the `redis_cpu` workload measures."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import probe
import typical

KEYS = 1_000
DELAY = 3


@dataclass(frozen=True)
class Kind:
    title: str
    options: Callable[[int], dict] = lambda n: {}  # of the nth add
    payload: str = probe.PAYLOAD
    result: str | None = None
    settings: dict = field(default_factory=dict)
    tasks: int = 20_000


def text(length):
    return random.Random(0).randbytes(length // 2).hex()


KINDS = {
    "plain": Kind("no options"),
    "retries": Kind("retries on the add", lambda n: {"retries": 3}),
    "meta": Kind("meta", lambda n: {"meta": {"traceparent": typical.traceparent()}}),
    "keep_payload": Kind("keep_payload", lambda n: {"keep_payload": True}),
    "task_id": Kind("task_id", lambda n: {"task_id": f"order-{n}"}),
    "unique": Kind("unique", lambda n: {"unique": f"order-{n}"}),
    "delay": Kind("delay", lambda n: {"delay": DELAY}),
    "expires": Kind("expires", lambda n: {"expires": 3600}),
    "key": Kind("key", lambda n: {"key": f"tenant-{n % KEYS}"}),
    "result": Kind("a 1 KB result", result=text(1024)),
    "payload": Kind("a 5 KB payload", payload=text(5 * 1024)),
    "alone": Kind("claimed alone", settings={"USE_MULTI_PROCESSING": False}, tasks=10_000),
    "max_running": Kind(
        "under max_running", settings={"QUEUES": {"q": {"max_running": 2}}}, tasks=5_000
    ),
}
