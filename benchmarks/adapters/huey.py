from contextlib import contextmanager

import probe
import typical
from huey import RedisHuey

from adapters import IO_CONCURRENCY, PROCESSES, TYPICAL, URL, WORKLOAD, option, outcomes_in_redis

KIND = option("kind", "process", io="thread")

huey = RedisHuey("q", url=f"{URL}?max_connections=1000", results=TYPICAL)
if TYPICAL:
    task = huey.task(name="t", timeout=typical.TIMEOUT, retries=typical.RETRIES)(typical.confirm)
    outcomes = outcomes_in_redis(lambda server, count: server.hlen("huey.results.q") >= count)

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
CONFIG = f"{KIND} workers, blocking pop, results={TYPICAL}, no periodic tasks"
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
