import asyncio
from contextlib import asynccontextmanager

import probe
import typical
import uvloop
from saq import Queue

from adapters import IO_CONCURRENCY, PROCESSES, TYPICAL, URL, WORKLOAD, option, outcomes_in_redis

CONCURRENCY = option("concurrency", 10, io=IO_CONCURRENCY)

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
queue = Queue.from_url(f"{URL}?max_connections=1000&socket_timeout=3600")
body = probe.async_task(WORKLOAD)


async def task(ctx, *, payload):
    await body(payload)


async def confirm(ctx, *, order):
    return typical.confirm(typical.Order(**order))


async def set_trace(ctx):
    ctx["trace_token"] = typical.TRACE.set(ctx["job"].meta["traceparent"])


async def reset_trace(ctx):
    typical.TRACE.reset(ctx["trace_token"])


settings = {"queue": queue, "functions": [("t", task)], "concurrency": CONCURRENCY}
if TYPICAL:
    settings.update(functions=[("t", confirm)], before_process=set_trace, after_process=reset_trace)
    outcomes = outcomes_in_redis(lambda server, count: not server.zcard("saq:default:incomplete"))

PACKAGE = "saq"
IMPORT = "import saq.queue.redis"
ACK = "after execution (active list; the sweeper retries or aborts stuck jobs)"
CONFIG = f"asyncio on uvloop, concurrency {CONCURRENCY} per process, "
CONFIG += "results kept, timeout, retries, trace in meta, process hooks" if TYPICAL else "ttl=-1"
TASKS = 10_000
WORKERS = [["-m", "saq", "adapters.saq.settings", "--workers", str(PROCESSES)]]


def add(payload):
    return queue.enqueue("t", payload=payload, ttl=-1)


def add_order(call):
    order, trace = call
    return queue.enqueue(
        "t",
        order=vars(order),
        timeout=typical.TIMEOUT,
        retries=typical.RETRIES + 1,  # it counts attempts
        ttl=typical.RESULT_TTL,
        meta={"traceparent": trace},
    )


@asynccontextmanager
async def producer():
    # Queue.map() waits for results, so it is not a bulk enqueue.
    yield add_order if TYPICAL else add, None
    await queue.disconnect()
