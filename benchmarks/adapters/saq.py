import asyncio
from contextlib import asynccontextmanager

import probe
import uvloop
from saq import Queue

from adapters import IO_CONCURRENCY, PROCESSES, URL, WORKLOAD, option

CONCURRENCY = option("concurrency", 10, io=IO_CONCURRENCY)

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
queue = Queue.from_url(f"{URL}?max_connections=1000&socket_timeout=3600")
body = probe.async_task(WORKLOAD)


async def task(ctx, *, payload):
    await body(payload)


settings = {"queue": queue, "functions": [("t", task)], "concurrency": CONCURRENCY}

PACKAGE = "saq"
IMPORT = "import saq.queue.redis"
ACK = "after execution (active list; the sweeper retries or aborts stuck jobs)"
CONFIG = f"asyncio on uvloop, concurrency {CONCURRENCY} per process, ttl=-1"
TASKS = 10_000
WORKERS = [["-m", "saq", "adapters.saq.settings", "--workers", str(PROCESSES)]]


@asynccontextmanager
async def producer():
    # Queue.map() waits for results, so it is not a bulk enqueue.
    yield lambda payload: queue.enqueue("t", payload=payload, ttl=-1), None
    await queue.disconnect()
