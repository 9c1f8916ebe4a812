from contextlib import asynccontextmanager, contextmanager

import probe
import typical
from huey import RedisHuey, SqliteHuey

from adapters import (
    IO_CONCURRENCY,
    ON_SQLITE,
    PROCESSES,
    TYPICAL,
    URL,
    WORKLOAD,
    option,
    outcomes_in_redis,
)

KIND = option("kind", "process", io="thread")

if ON_SQLITE:
    huey = SqliteHuey("q", filename=URL.removeprefix("sqlite:///"), fsync=True, results=TYPICAL)
else:
    huey = RedisHuey("q", url=f"{URL}?max_connections=1000", results=TYPICAL)
if TYPICAL:
    task = huey.task(name="t", timeout=typical.TIMEOUT, retries=typical.RETRIES)(typical.confirm)
    outcomes = outcomes_in_redis(lambda server, count: server.hlen("huey.results.q") >= count)
    if ON_SQLITE:

        @asynccontextmanager
        async def outcomes():
            yield lambda count: huey.result_count() >= count

    @huey.pre_execute()
    def set_trace(task):
        task.trace_token = typical.TRACE.set(task.kwargs.pop("traceparent"))

    @huey.post_execute()
    def reset_trace(task, value, error):
        typical.TRACE.reset(task.trace_token)

else:
    task = huey.task(name="t")(probe.sync_task(WORKLOAD))

PACKAGE = "huey"
IMPORT = "from huey import RedisHuey"
ACK = "none: pops and forgets"
WAITING = "fsync, polling" if ON_SQLITE else "blocking pop"
CONFIG = f"{KIND} workers, {WAITING}, results={TYPICAL}, no periodic tasks"
if TYPICAL:
    CONFIG += ", timeout, retries, trace in a keyword, execute hooks"

_worker = [
    *(["-m", "gevent.monkey", "--module"] if KIND == "greenlet" else ["-m"]),
    "huey.bin.huey_consumer",
    "adapters.huey.huey",
    "-k",
    KIND,
    "--quiet",
    "--no-periodic",
]
if KIND == "process":
    WORKERS = [[*_worker, "-w", str(PROCESSES)]]
else:
    WORKERS = [[*_worker, "-w", str(IO_CONCURRENCY)]] * PROCESSES


def add_order(call):
    order, trace = call
    task(order, traceparent=trace)


@contextmanager
def producer():
    yield add_order if TYPICAL else task, None  # task.map() is a loop over enqueue
