import asyncio
from contextlib import asynccontextmanager

import probe
import typical
import uvloop
from bullmq import Queue, Worker

from adapters import (
    HOST,
    IO_CONCURRENCY,
    PORT,
    PROCESSES,
    TYPICAL,
    WORKLOAD,
    option,
    outcomes_in_redis,
)

CONCURRENCY = option("concurrency", 32, io=IO_CONCURRENCY)
CONNECTION = {"host": HOST, "port": PORT, "max_connections": 1000}

PACKAGE = "bullmq"
IMPORT = "from bullmq import Queue, Worker"
ACK = "after execution (job lock; the stalled-job check requeues)"
CONFIG = f"asyncio on uvloop, concurrency {CONCURRENCY} per process, "
if TYPICAL:
    CONFIG += "results kept, attempts, asyncio.timeout, trace in the data, a wrapper"
    outcomes = outcomes_in_redis(lambda server, count: server.zcard("bull:q:completed") >= count)
else:
    CONFIG += "removeOnComplete"
TASKS = 10_000
WORKERS = [["-m", "adapters.bullmq"]] * PROCESSES


@asynccontextmanager
async def producer():
    queue = Queue("q", {"connection": CONNECTION})

    def add(payload):
        return queue.add("t", payload, {"removeOnComplete": True})

    def bulk(payloads):
        return queue.addBulk(
            [{"name": "t", "data": p, "opts": {"removeOnComplete": True}} for p in payloads]
        )

    def add_orders(calls):
        options = {"attempts": typical.RETRIES + 1, "removeOnComplete": {"age": typical.RESULT_TTL}}
        jobs = [{"order": vars(order), "traceparent": trace} for order, trace in calls]
        return queue.addBulk([{"name": "t", "data": job, "opts": {**options}} for job in jobs])

    yield (None, add_orders) if TYPICAL else (add, bulk)
    await queue.close()


async def confirm(job, token):
    with typical.traced(job.data["traceparent"]):
        async with asyncio.timeout(typical.TIMEOUT):
            return typical.confirm(typical.Order(**job.data["order"]))


async def work():
    body = probe.async_task(WORKLOAD)

    async def process(job, token):
        await body(job.data)

    options = {"connection": CONNECTION, "concurrency": CONCURRENCY}
    worker = Worker("q", confirm if TYPICAL else process, options)
    try:
        await asyncio.Event().wait()
    finally:
        await worker.close()


if __name__ == "__main__":
    uvloop.run(work())
