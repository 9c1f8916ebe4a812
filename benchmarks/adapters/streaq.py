import logging
from contextlib import asynccontextmanager

import probe
import typical
from streaq import Worker

from adapters import IO_CONCURRENCY, PROCESSES, TYPICAL, URL, WORKLOAD, option, outcomes_in_redis

CONCURRENCY = option("concurrency", 10, io=IO_CONCURRENCY)

logging.disable(logging.INFO)  # the command line has no quiet flag
worker = Worker(redis_url=URL, concurrency=CONCURRENCY, anyio_kwargs={"use_uvloop": True})
if TYPICAL:
    task = worker.task(
        name="t",
        timeout=typical.TIMEOUT,
        max_tries=typical.RETRIES + 1,
        ttl=typical.RESULT_TTL,
        silent=True,
    )(typical.confirm_async)
    outcomes = outcomes_in_redis(
        lambda server, count: server.zcard("streaq:default:index:results") >= count
    )

    @worker.middleware
    def tracing(function):
        async def call(*args, traceparent, **kwargs):
            with typical.traced(traceparent):
                return await function(*args, **kwargs)

        return call

else:
    task = worker.task(name="t", ttl=0, silent=True)(probe.async_task(WORKLOAD))

PACKAGE = "streaq"
IMPORT = "from streaq import Worker"
ACK = "after execution (XACK; reclaimed after the idle timeout)"
CONFIG = f"asyncio on uvloop, concurrency {CONCURRENCY} per process, silent, "
CONFIG += "results kept, timeout, tries, trace in a keyword, a middleware" if TYPICAL else "ttl=0"
TASKS = 10_000
WORKERS = [["-m", "streaq", "run", "adapters.streaq:worker", "--workers", str(PROCESSES)]]


def add_orders(calls):
    return worker.enqueue_many([task.enqueue(order, traceparent=trace) for order, trace in calls])


@asynccontextmanager
async def producer():
    async with worker:
        if TYPICAL:
            yield None, add_orders
        else:
            yield task.enqueue, lambda items: worker.enqueue_many([task.enqueue(p) for p in items])
