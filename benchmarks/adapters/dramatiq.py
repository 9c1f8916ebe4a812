from contextlib import contextmanager

import dramatiq
import probe
import typical
from dramatiq.brokers.redis import RedisBroker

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

THREADS = option("threads", 1, io=IO_CONCURRENCY)
PREFETCH = option("prefetch", 1000)
POLL_MS = option("poll_ms", 10, memory=1000)  # ceiling of the polling backoff; default 1000
GEVENT = option("gevent", 0)


class Tracing(dramatiq.Middleware):
    def before_process_message(self, broker, message):
        message.trace_token = typical.TRACE.set(message.options["traceparent"])

    def after_process_message(self, broker, message, **outcome):
        typical.TRACE.reset(message.trace_token)


broker = RedisBroker(url=f"{URL}?max_connections=1000")
dramatiq.set_broker(broker)
if TYPICAL:
    from dramatiq.results import Results
    from dramatiq.results.backends import RedisBackend

    backend = RedisBackend(url=RESULTS_URL)
    broker.add_middleware(Results(backend=backend, result_ttl=typical.RESULT_TTL * 1000))
    broker.add_middleware(Tracing())
    outcomes = one_key_for_each_result

    @dramatiq.actor(
        time_limit=typical.TIMEOUT * 1000, max_retries=typical.RETRIES, store_results=True
    )
    def task(order):
        return typical.confirm(typical.Order(**order))

else:
    task = dramatiq.actor(probe.sync_task(WORKLOAD), actor_name="t")

PACKAGE = "dramatiq"
IMPORT = "import dramatiq.brokers.redis"
ACK = "after execution (requeued once the dead worker's heartbeat expires)"
CONFIG = (
    f"{THREADS} {'greenlets' if GEVENT else 'threads'} per process, "
    f"queue_prefetch={PREFETCH}, worker_timeout={POLL_MS} ms"
)
if TYPICAL:
    CONFIG += ", results kept, time_limit, max_retries, trace in options, a middleware"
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


def add_order(call):
    order, trace = call
    task.send_with_options(args=(vars(order),), traceparent=trace)


@contextmanager
def producer():
    yield add_order if TYPICAL else task.send, None  # group().run() is a loop over send
