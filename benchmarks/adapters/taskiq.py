from contextlib import asynccontextmanager

import probe
from taskiq_redis import ListQueueBroker, RedisStreamBroker

from adapters import IO_CONCURRENCY, PROCESSES, URL, WORKLOAD, option

BROKER = option("broker", "stream")
CONCURRENCY = option("concurrency", 10, io=IO_CONCURRENCY)
PREFETCH = option("prefetch", 100)

if BROKER == "stream":
    broker = RedisStreamBroker(URL, consumer_id="0", max_connection_pool_size=1000)
    ACK = "after execution (XACK; XAUTOCLAIM after the idle timeout)"
else:
    broker = ListQueueBroker(URL, max_connection_pool_size=1000, socket_timeout=None)
    ACK = "none: pops and forgets"
task = broker.register_task(probe.async_task(WORKLOAD), task_name="t")

PACKAGE = "taskiq"
IMPORT = "import taskiq_redis"
CONFIG = (
    f"{type(broker).__name__}, uvloop, max-async-tasks {CONCURRENCY}, "
    f"max-prefetch {PREFETCH}, no-parse, no result backend"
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


@asynccontextmanager
async def producer():
    await broker.startup()
    yield task.kiq, None
    await broker.shutdown()
