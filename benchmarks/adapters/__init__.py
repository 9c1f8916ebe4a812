"""One module per system. The driver passes its settings in the environment.

An adapter defines:
  PACKAGE   distribution and top-level module name
  IMPORT    the import statement a real application needs
  ACK       what happens to a running task on kill -9
  CONFIG    the configuration used for WORKLOAD, in words
  WORKERS   argv lists (after the interpreter) that give 2 worker processes,
            or None if the system cannot run WORKLOAD
  producer  a context manager, sync or async, yielding (enqueue, bulk or None).
            In the typical drain a payload is an (Order, trace) pair, and one of the two is enough
  outcomes  an async context manager yielding a function, sync or async, that says whether that
            many outcomes are stored. In the no-op drain, only a system that batches them needs it
  prepare   optional: a coroutine function that sets the store up
  TASKS     optional: the drain size, if not 20,000
"""

import json
import os
from contextlib import asynccontextmanager

HOST = "127.0.0.1"
PORT = int(os.environ["BENCHMARK_PORT"])
URL = os.environ["BENCHMARK_URL"]
WORKLOAD = os.environ["BENCHMARK_WORKLOAD"]
ON_SQLITE = URL.startswith("sqlite:")
TYPICAL = WORKLOAD == "typical"
STEPS = WORKLOAD == "steps"
RESULTS_URL = f"redis://{HOST}:{PORT}/1"  # a database of their own, where they are quick to count
PROCESSES = 2
IO_CONCURRENCY = 100  # per process
OPTIONS = json.loads(os.environ["BENCHMARK_OPTIONS"])


def option(name, default, **by_workload):
    """A tuning knob: `--set name=value`, else this workload's value, else default."""
    value = by_workload.get(WORKLOAD, default)
    return type(value)(OPTIONS.get(name, value))


def outcomes_in_redis(all_stored, url=URL):
    """An adapter's `outcomes`, from a function of a Redis client and the count."""

    @asynccontextmanager
    async def outcomes():
        import redis

        with redis.Redis.from_url(url) as server:
            yield lambda count: all_stored(server, count)

    return outcomes


one_key_for_each_result = outcomes_in_redis(
    lambda server, count: server.dbsize() >= count, RESULTS_URL
)
