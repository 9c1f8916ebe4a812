from contextlib import contextmanager

import probe
import typical
from redis import Redis
from rq import Queue, Retry, get_current_job

from adapters import HOST, PORT, PROCESSES, TYPICAL, URL, WORKLOAD, option, outcomes_in_redis

WORKER_CLASS = option("worker", "SimpleWorker")

PACKAGE = "rq"
IMPORT = "from rq import Queue"
ACK = "kept, but marked failed rather than re-run unless the job has Retry"
CONFIG = f"worker-pool, {WORKER_CLASS}, "
if TYPICAL:
    CONFIG += "results kept, timeout, Retry, trace in meta, a wrapper"
    outcomes = outcomes_in_redis(lambda server, count: server.zcard("rq:finished:q") >= count)
else:
    CONFIG += "result_ttl=0"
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


def confirm(order):
    with typical.traced(get_current_job().meta["traceparent"]):
        return typical.confirm(order)


def order_job(order, trace):
    return Queue.prepare_data(
        confirm,
        (order,),
        timeout=typical.TIMEOUT,
        retry=Retry(typical.RETRIES),
        result_ttl=typical.RESULT_TTL,
        meta={"traceparent": trace},
    )


@contextmanager
def producer():
    queue = Queue("q", connection=Redis(host=HOST, port=PORT))
    task = probe.sync_task(WORKLOAD)

    def bulk(payloads):
        queue.enqueue_many([Queue.prepare_data(task, (p,), result_ttl=0) for p in payloads])

    if TYPICAL:
        yield None, lambda calls: queue.enqueue_many([order_job(*call) for call in calls])
    else:
        yield lambda payload: queue.enqueue(task, payload, result_ttl=0), bulk
