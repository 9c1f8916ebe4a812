import itertools
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import probe
import typical

from adapters import (
    IO_CONCURRENCY,
    ON_SQLITE,
    OPTIONS,
    PROCESSES,
    STEPS,
    TYPICAL,
    URL,
    WORKLOAD,
    option,
)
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

USUAL = {"STORE" if ON_SQLITE else "REDIS_URL": URL, "POOLSIZE_PER_WORKER": PROCESSES}
Configuration = type("Configuration", (BaseConfig,), USUAL | SETTINGS)
app = Conqueue(Configuration)
if TYPICAL:
    handler = typical.confirm_async if STYLE == "async" else typical.confirm
    decorated = app.task(queue="q", timeout=typical.TIMEOUT, retries=typical.RETRIES)(handler)

    @app.around_task
    def trace(task):
        token = typical.TRACE.set(task.meta["traceparent"])
        try:
            yield
        finally:
            typical.TRACE.reset(token)

elif STEPS:
    from conqueue import current_task

    def run_steps(payload):
        me = current_task()
        for number in range(probe.STEPS):
            me.step("noop", probe.step, number)

    async def await_steps(payload):
        me = current_task()
        for number in range(probe.STEPS):
            await me.astep("noop", async_step, number)

    async def async_step(number: int) -> int:
        return probe.step(number)

    handler = await_steps if STYLE == "async" else run_steps
    decorated = app.task(queue="q", name="steps")(handler)
else:
    handler = probe.async_task(WORKLOAD) if STYLE == "async" else probe.sync_task(WORKLOAD)
    decorated = app.task(queue="q")(handler) if STYLE == "decorated" else None

PACKAGE = "conqueue"
IMPORT = "from conqueue.conqueue import Conqueue"
ACK = "after execution (a lease; another worker takes the task when it runs out)"
CONFIG = ", ".join([f"{STYLE} handler", *(f"{name}={value}" for name, value in SETTINGS.items())])
TASKS = 300_000 if STYLE != "keyed" and "CONCURRENCY" not in SETTINGS else 100_000
WORKERS = [["-m", "adapters.conqueue"]]
if TYPICAL:
    CONFIG += ", decorated, timeout, retries, trace in meta, around_task"
    TASKS = 100_000
if STEPS:
    CONFIG += ", decorated" + ("" if ON_SQLITE else ", appendfsync everysec")
    TASKS = 10_000
if STYLE == "keyed" and (TYPICAL or STEPS):
    WORKERS = None


def add_order(call):
    order, trace = call
    decorated.options(meta={"traceparent": trace}).enqueue(order)


@contextmanager
def producer():
    client = app.client()
    if TYPICAL:
        yield add_order, None
    elif decorated:
        yield decorated.enqueue, lambda payloads: decorated.enqueue_many(zip(payloads))
    elif STYLE == "keyed":
        keys = itertools.cycle(map(str, range(KEYS)))
        yield lambda payload: client.add_task("q", payload, key=next(keys)), None
    else:
        yield partial(client.add_task, "q"), partial(client.add_tasks, "q")


@asynccontextmanager
async def outcomes():
    queue = app.client().queue("q")

    def all_stored(count):
        stats = queue.stats()
        return not (stats.queued or stats.running or stats.scheduled or stats.failed)

    yield all_stored


if __name__ == "__main__":
    worker = app.worker()
    if not (TYPICAL or STEPS):
        worker.register_task("q", handler)
    worker.listen_tasks()
