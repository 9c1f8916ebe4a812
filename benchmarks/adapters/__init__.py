"""One module per system. The driver passes its settings in the environment.

An adapter defines:
  PACKAGE   distribution and top-level module name
  IMPORT    the import statement a real application needs
  ACK       what happens to a running task on kill -9
  CONFIG    the configuration used for WORKLOAD, in words
  WORKERS   argv lists (after the interpreter) that give 2 worker processes,
            or None if the system cannot run WORKLOAD
  producer  a context manager, sync or async, yielding (enqueue, bulk or None)
  TASKS     optional: the drain size, if not 20,000
"""

import json
import os

HOST = "127.0.0.1"
PORT = int(os.environ["BENCHMARK_PORT"])
URL = os.environ["BENCHMARK_URL"]
WORKLOAD = os.environ["BENCHMARK_WORKLOAD"]
PROCESSES = 2
IO_CONCURRENCY = 100  # per process
OPTIONS = json.loads(os.environ["BENCHMARK_OPTIONS"])


def option(name, default, **by_workload):
    """A tuning knob: `--set name=value`, else this workload's value, else default."""
    value = by_workload.get(WORKLOAD, default)
    return type(value)(OPTIONS.get(name, value))
