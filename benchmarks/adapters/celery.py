from contextlib import contextmanager

import probe
from celery import Celery, group

from adapters import IO_CONCURRENCY, PROCESSES, URL, WORKLOAD, option

POOL = option("pool", "solo", io="threads")
PREFETCH = option("prefetch", 0)  # 0 is unlimited

app = Celery("bench", broker=URL)
app.conf.update(
    task_ignore_result=True,
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=PREFETCH,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)
task = app.task(name="t")(probe.sync_task(WORKLOAD))

PACKAGE = "celery"
IMPORT = "from celery import Celery; import kombu.transport.redis"
ACK = "after execution (acks_late; redelivered after the visibility timeout)"
CONFIG = f"{POOL} pool, prefetch multiplier {PREFETCH}, acks_late, no gossip/mingle/heartbeat"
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


@contextmanager
def producer():
    yield task.delay, lambda payloads: group([task.s(p) for p in payloads]).apply_async()
