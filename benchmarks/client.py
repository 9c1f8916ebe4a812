"""The producer side, run by a trial in a process of its own.

Usage: client.py ADAPTER {describe,prepare,load,enqueue,latency,watch} [COUNT]; prints JSON.
"""

import asyncio
import importlib
import inspect
import json
import os
import sys
import time
from importlib import metadata

import probe
import typical
import uvloop
from adapters import STEPS, TYPICAL

BATCH = 1000
ENQUEUE_SECONDS = 1.0
LATENCY_WARM_UP = 20
LATENCY_GAP = 0.01
DRAIN_TIMEOUT = 120


def describe(adapter):
    return {
        "package": adapter.PACKAGE,
        "version": metadata.version(adapter.PACKAGE),
        "import": adapter.IMPORT,
        "ack": adapter.ACK,
        "config": adapter.CONFIG,
        "workers": adapter.WORKERS,
        "worker_env": getattr(adapter, "WORKER_ENV", {}),
        "tasks": getattr(adapter, "TASKS", 20_000),
        "needs_preparing": hasattr(adapter, "prepare"),
        "tells_outcomes": hasattr(adapter, "outcomes"),
    }


class Producer:
    """The operations, written once for sync and async systems."""

    def __init__(self, one, bulk, is_async):
        self.one, self.bulk, self.is_async = one, bulk, is_async

    async def send(self, function, arguments):
        if self.is_async:
            for argument in arguments:
                await function(argument)
        else:
            for argument in arguments:
                function(argument)

    async def rate(self, function, arguments, tasks):
        await self.send(function, arguments)  # warm-up
        sent, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < ENQUEUE_SECONDS:
            await self.send(function, arguments)
            sent += tasks
        return sent / elapsed

    async def load(self, count):
        payloads = typical.calls(count) if TYPICAL else [probe.PAYLOAD] * count
        if self.bulk:
            await self.send(self.bulk, [payloads[i : i + BATCH] for i in range(0, count, BATCH)])
        else:
            await self.send(self.one, payloads)
        return {}

    async def enqueue(self):
        figures = {"enqueue_per_s": await self.rate(self.one, [probe.PAYLOAD] * 100, 100)}
        if self.bulk:
            figures["bulk_per_s"] = await self.rate(self.bulk, [[probe.PAYLOAD] * BATCH], BATCH)
        return figures

    async def latency(self, count):
        await self.send(self.one, [probe.PAYLOAD] * LATENCY_WARM_UP)
        marks = probe.Marks(os.environ["BENCHMARK_DIR"])
        marks.wait(LATENCY_WARM_UP)
        await asyncio.sleep(1)  # let every process finish starting and go idle
        start = time.monotonic()
        for i in range(count):
            time.sleep(max(0, start + i * LATENCY_GAP - time.monotonic()))
            await self.send(self.one, [probe.stamped_payload()])
        marks.wait(LATENCY_WARM_UP + count)
        return {}


async def produce(adapter, operation, arguments):
    context = adapter.producer()
    if hasattr(context, "__aenter__"):
        async with context as (one, bulk):
            return await getattr(Producer(one, bulk, True), operation)(*arguments)
    with context as (one, bulk):
        return await getattr(Producer(one, bulk, False), operation)(*arguments)


async def watch(adapter, count):
    """The time at which the store had every outcome. It is not asked while tasks still run."""
    async with adapter.outcomes() as ask:

        async def all_stored():
            answer = ask(count)
            return await answer if inspect.isawaitable(answer) else answer

        if await all_stored():
            raise RuntimeError("the outcomes count as stored before any task has run")
        print("ready", flush=True)
        marks = count * probe.STEPS if STEPS else count
        probe.Marks(os.environ["BENCHMARK_DIR"]).wait(marks, DRAIN_TIMEOUT, interval=0.004)
        async with asyncio.timeout(DRAIN_TIMEOUT):
            while not await all_stored():
                await asyncio.sleep(0.002)
        return time.monotonic()


def main(name, operation, *arguments):
    adapter = importlib.import_module(f"adapters.{name}")
    if operation == "describe":
        return describe(adapter)
    if operation == "prepare":
        return uvloop.run(adapter.prepare())
    if operation == "watch":
        return uvloop.run(watch(adapter, int(arguments[0])))
    return uvloop.run(produce(adapter, operation, [int(a) for a in arguments]))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])), flush=True)
