from contextlib import contextmanager
from functools import partial

import probe

from adapters import IO_CONCURRENCY, OPTIONS, PROCESSES, URL, WORKLOAD, option
from conqueue.conqueue import Conqueue
from conqueue.lib.config import BaseConfig

# An option in capitals is a conqueue setting, as in `--set RESULT_TTL=0`.
SETTINGS = {name: value for name, value in OPTIONS.items() if name.isupper()}
if WORKLOAD == "io":
    SETTINGS.setdefault("CONCURRENCY", IO_CONCURRENCY)

Configuration = type(
    "Configuration", (BaseConfig,), {"REDIS_URL": URL, "POOLSIZE_PER_WORKER": PROCESSES, **SETTINGS}
)
app = Conqueue(Configuration)
handler = probe.async_task(WORKLOAD) if WORKLOAD == "io" else probe.sync_task(WORKLOAD)

STYLE = option("style", "plain")

if STYLE == "decorated":
    decorated = app.task(queue="q")(handler)


PACKAGE = "conqueue"
IMPORT = "from conqueue.conqueue import Conqueue"
ACK = "after execution (a lease; another worker takes the task when it runs out)"
CONFIG = ", ".join(f"{name}={value}" for name, value in (OPTIONS | SETTINGS).items()) or "defaults"
TASKS = 300_000
WORKERS = [["-m", "adapters.conqueue"]]


@contextmanager
def producer():
    client = app.client()
    if STYLE == "decorated":
        yield decorated.enqueue, lambda payloads: decorated.enqueue_many(zip(payloads))
    else:
        yield partial(client.add_task, "q"), partial(client.add_tasks, "q")


if __name__ == "__main__":
    worker = app.worker()
    worker.register_task("q", handler)
    worker.listen_tasks()
