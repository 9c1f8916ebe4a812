import logging
from contextlib import asynccontextmanager

import probe
from streaq import Worker

from adapters import IO_CONCURRENCY, PROCESSES, URL, WORKLOAD, option

CONCURRENCY = option("concurrency", 10, io=IO_CONCURRENCY)

logging.disable(logging.INFO)  # the command line has no quiet flag
worker = Worker(redis_url=URL, concurrency=CONCURRENCY, anyio_kwargs={"use_uvloop": True})
task = worker.task(name="t", ttl=0, silent=True)(probe.async_task(WORKLOAD))

PACKAGE = "streaq"
IMPORT = "from streaq import Worker"
ACK = "after execution (XACK; reclaimed after the idle timeout)"
CONFIG = f"asyncio on uvloop, concurrency {CONCURRENCY} per process, ttl=0, silent"
TASKS = 10_000
WORKERS = [["-m", "streaq", "run", "adapters.streaq:worker", "--workers", str(PROCESSES)]]


@asynccontextmanager
async def producer():
    async with worker:
        yield task.enqueue, lambda items: worker.enqueue_many([task.enqueue(p) for p in items])
