import asyncio
from contextlib import asynccontextmanager

import probe
import uvloop
from bullmq import Queue, Worker

from adapters import HOST, IO_CONCURRENCY, PORT, PROCESSES, WORKLOAD, option

CONCURRENCY = option("concurrency", 32, io=IO_CONCURRENCY)
CONNECTION = {"host": HOST, "port": PORT, "max_connections": 1000}

PACKAGE = "bullmq"
IMPORT = "from bullmq import Queue, Worker"
ACK = "after execution (job lock; the stalled-job check requeues)"
CONFIG = f"asyncio on uvloop, concurrency {CONCURRENCY} per process, removeOnComplete"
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

    yield add, bulk
    await queue.close()


async def work():
    body = probe.async_task(WORKLOAD)

    async def process(job, token):
        await body(job.data)

    worker = Worker("q", process, {"connection": CONNECTION, "concurrency": CONCURRENCY})
    try:
        await asyncio.Event().wait()
    finally:
        await worker.close()


if __name__ == "__main__":
    uvloop.run(work())
