from contextlib import contextmanager

import probe
import typical
from celery import Celery, group, signals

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

POOL = option("pool", "solo", io="threads")
PREFETCH = option("prefetch", 0)  # 0 is unlimited

app = Celery("bench", broker=URL)
app.conf.update(
    task_ignore_result=not TYPICAL,
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=PREFETCH,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)
if TYPICAL:
    app.conf.update(result_backend=RESULTS_URL, result_expires=typical.RESULT_TTL)
    outcomes = one_key_for_each_result

    @app.task(
        name="t", time_limit=typical.TIMEOUT, autoretry_for=[Exception], max_retries=typical.RETRIES
    )
    def task(order):
        return typical.confirm(typical.Order(**order))

    @signals.task_prerun.connect
    def set_trace(task, **_):
        task.request.trace_token = typical.TRACE.set(task.request.traceparent)

    @signals.task_postrun.connect
    def reset_trace(task, **_):
        typical.TRACE.reset(task.request.trace_token)

else:
    task = app.task(name="t")(probe.sync_task(WORKLOAD))

PACKAGE = "celery"
IMPORT = "from celery import Celery; import kombu.transport.redis"
ACK = "after execution (acks_late; redelivered after the visibility timeout)"
CONFIG = f"{POOL} pool, prefetch multiplier {PREFETCH}, acks_late, no gossip/mingle/heartbeat"
if TYPICAL:
    CONFIG += ", results kept, time_limit, autoretry, trace in headers, signals"
TASKS = 5_000

_worker = [
    "-m",
    "celery",
    "-q",
    "-A",
    "adapters.celery:app",
    "worker",
    "-P",
    POOL,
    "-l",
    "WARNING",
    "--without-gossip",
    "--without-mingle",
    "--without-heartbeat",
]
if POOL == "prefork":
    WORKERS = None if WORKLOAD == "io" else [[*_worker, "-c", str(PROCESSES)]]
else:
    _slots = str(IO_CONCURRENCY if WORKLOAD == "io" else 1)
    WORKERS = [[*_worker, "-c", _slots, "-n", f"w{i}@bench"] for i in range(PROCESSES)]


def add_order(call):
    order, trace = call
    task.apply_async([vars(order)], headers={"traceparent": trace})


@contextmanager
def producer():
    if TYPICAL:
        yield add_order, None
    else:
        yield task.delay, lambda payloads: group([task.s(p) for p in payloads]).apply_async()
