from contextlib import contextmanager

import probe
from huey import RedisHuey

from adapters import IO_CONCURRENCY, PROCESSES, URL, WORKLOAD, option

KIND = option("kind", "process", io="thread")

huey = RedisHuey("q", url=f"{URL}?max_connections=1000", results=False)
task = huey.task(name="t")(probe.sync_task(WORKLOAD))

PACKAGE = "huey"
IMPORT = "from huey import RedisHuey"
ACK = "none: pops and forgets"
CONFIG = f"{KIND} workers, blocking pop, results=False, no periodic tasks"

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


@contextmanager
def producer():
    yield task, None  # task.map() is a loop over enqueue
