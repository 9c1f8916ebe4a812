from contextlib import asynccontextmanager

import probe
import typical
from taskiq import SimpleRetryMiddleware, TaskiqMiddleware
from taskiq_redis import ListQueueBroker, RedisAsyncResultBackend, RedisStreamBroker

from adapters import (
    IO_CONCURRENCY,
    PROCESSES,
    RESULTS_URL,
    TYPICAL,
    URL,
    WORKLOAD,
    one_key_for_each_result,
    option,
)

BROKER = option("broker", "stream")
CONCURRENCY = option("concurrency", 10, io=IO_CONCURRENCY)
PREFETCH = option("prefetch", 100)

if BROKER == "stream":
    broker = RedisStreamBroker(URL, consumer_id="0", max_connection_pool_size=1000)
    ACK = "after execution (XACK; XAUTOCLAIM after the idle timeout)"
else:
    broker = ListQueueBroker(URL, max_connection_pool_size=1000, socket_timeout=None)
    ACK = "none: pops and forgets"


class Tracing(TaskiqMiddleware):
    def __init__(self):
        super().__init__()
        self.tokens = {}

    def pre_execute(self, message):
        self.tokens[message.task_id] = typical.TRACE.set(message.labels["traceparent"])
        return message

    def post_execute(self, message, result):
        typical.TRACE.reset(self.tokens.pop(message.task_id))


if TYPICAL:
    broker.with_result_backend(
        RedisAsyncResultBackend(RESULTS_URL, result_ex_time=typical.RESULT_TTL)
    ).with_middlewares(SimpleRetryMiddleware(), Tracing())
    outcomes = one_key_for_each_result

    @broker.task("t", timeout=typical.TIMEOUT, retry_on_error=True, max_retries=typical.RETRIES)
    async def task(order):
        return typical.confirm(typical.Order(**order))

else:
    task = broker.register_task(probe.async_task(WORKLOAD), task_name="t")

PACKAGE = "taskiq"
IMPORT = "import taskiq_redis"
CONFIG = (
    f"{type(broker).__name__}, uvloop, max-async-tasks {CONCURRENCY}, "
    f"max-prefetch {PREFETCH}, no-parse, "
)
CONFIG += (
    "results kept, timeout, retries, trace in labels, a middleware" if TYPICAL else "no results"
)
WORKERS = [
    [
        "-m",
        "taskiq",
        "worker",
        "adapters.taskiq:broker",
        "--workers",
        str(PROCESSES),
        "--max-async-tasks",
        str(CONCURRENCY),
        "--max-prefetch",
        str(PREFETCH),
        "--no-parse",
        "--log-level",
        "WARNING",
    ]
]


def add_order(call):
    order, trace = call
    return task.kicker().with_labels(traceparent=trace).kiq(vars(order))


@asynccontextmanager
async def producer():
    await broker.startup()
    yield add_order if TYPICAL else task.kiq, None
    await broker.shutdown()
