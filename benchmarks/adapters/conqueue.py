import itertools
from contextlib import contextmanager
from functools import partial

import probe

from adapters import IO_CONCURRENCY, OPTIONS, PROCESSES, URL, WORKLOAD, option
from conqueue.conqueue import Conqueue
from conqueue.lib.config import BaseConfig

STYLE = option("style", "sync", io="async")  # or "decorated", or "keyed"
KEYS = 10_000

# An option in capitals is a conqueue setting, as in `--set RESULT_TTL=0`.
SETTINGS = {name: value for name, value in OPTIONS.items() if name.isupper()}
if WORKLOAD == "io":
    SETTINGS.setdefault("CONCURRENCY", IO_CONCURRENCY)
if STYLE == "keyed":
    SETTINGS["QUEUES"] = {"q": {"max_running_per_key": 2}}

Configuration = type(
    "Configuration", (BaseConfig,), {"REDIS_URL": URL, "POOLSIZE_PER_WORKER": PROCESSES, **SETTINGS}
)
app = Conqueue(Configuration)
handler = probe.async_task(WORKLOAD) if STYLE == "async" else probe.sync_task(WORKLOAD)
decorated = app.task(queue="q")(handler) if STYLE == "decorated" else None

PACKAGE = "conqueue"
IMPORT = "from conqueue.conqueue import Conqueue"
ACK = "after execution (a lease; another worker takes the task when it runs out)"
CONFIG = ", ".join([f"{STYLE} handler", *(f"{name}={value}" for name, value in SETTINGS.items())])
TASKS = 300_000 if STYLE != "keyed" and "CONCURRENCY" not in SETTINGS else 100_000
WORKERS = [["-m", "adapters.conqueue"]]


@contextmanager
def producer():
    client = app.client()
    if decorated:
        yield decorated.enqueue, lambda payloads: decorated.enqueue_many(zip(payloads))
    elif STYLE == "keyed":
        keys = itertools.cycle(map(str, range(KEYS)))
        yield lambda payload: client.add_task("q", payload, key=next(keys)), None
    else:
        yield partial(client.add_task, "q"), partial(client.add_tasks, "q")


if __name__ == "__main__":
    worker = app.worker()
    worker.register_task("q", handler)
    worker.listen_tasks()
