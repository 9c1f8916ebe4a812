from contextlib import contextmanager

import dramatiq
import probe
from dramatiq.brokers.redis import RedisBroker

from adapters import IO_CONCURRENCY, PROCESSES, URL, WORKLOAD, option

THREADS = option("threads", 1, io=IO_CONCURRENCY)
PREFETCH = option("prefetch", 1000)
POLL_MS = option("poll_ms", 10, memory=1000)  # ceiling of the polling backoff; default 1000
GEVENT = option("gevent", 0)

dramatiq.set_broker(RedisBroker(url=f"{URL}?max_connections=1000"))
task = dramatiq.actor(probe.sync_task(WORKLOAD), actor_name="t")

PACKAGE = "dramatiq"
IMPORT = "import dramatiq.brokers.redis"
ACK = "after execution (requeued once the dead worker's heartbeat expires)"
CONFIG = (
    f"{THREADS} {'greenlets' if GEVENT else 'threads'} per process, "
    f"queue_prefetch={PREFETCH}, worker_timeout={POLL_MS} ms"
)
WORKER_ENV = {"dramatiq_queue_prefetch": str(PREFETCH), "dramatiq_worker_timeout": str(POLL_MS)}
WORKERS = [
    [
        *(["-m", "gevent.monkey", "--module"] if GEVENT else ["-m"]),
        "dramatiq",
        "adapters.dramatiq",
        "-p",
        str(PROCESSES),
        "-t",
        str(THREADS),
        "--skip-logging",
    ]
]


@contextmanager
def producer():
    yield task.send, None  # group().run() is a loop over send
