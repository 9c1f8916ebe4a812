from contextlib import contextmanager

import probe
from redis import Redis
from rq import Queue

from adapters import HOST, PORT, PROCESSES, URL, WORKLOAD, option

WORKER_CLASS = option("worker", "SimpleWorker")

PACKAGE = "rq"
IMPORT = "from rq import Queue"
ACK = "kept, but marked failed rather than re-run unless the job has Retry"
CONFIG = f"worker-pool, {WORKER_CLASS}, result_ttl=0"
TASKS = 2_000
WORKERS = [
    [
        "-m",
        "rq.cli",
        "worker-pool",
        "q",
        "--url",
        URL,
        "--num-workers",
        str(PROCESSES),
        "--worker-class",
        f"rq.worker.{WORKER_CLASS}",
        "--logging-level",
        "WARNING",
    ]
]
if WORKLOAD == "io":
    WORKERS = None  # one job at a time per process: no thread, gevent or asyncio mode


@contextmanager
def producer():
    queue = Queue("q", connection=Redis(host=HOST, port=PORT))
    task = probe.sync_task(WORKLOAD)

    def bulk(payloads):
        queue.enqueue_many([Queue.prepare_data(task, (p,), result_ttl=0) for p in payloads])

    yield lambda payload: queue.enqueue(task, payload, result_ttl=0), bulk
