"""What one claim costs with 1,000 tasks queued, and with 1,000,000.

A worker with no pool claims one task at a time. Each handler notes the time, so the gap between two
is one claim and one outcome.
"""

import json
import os
import signal
import statistics
import sys
import time
from itertools import pairwise

import probe

from scenarios import make_app

SAMPLED, BATCH = 800, 50_000


def gap_us(queue, count):
    app, times = make_app(USE_MULTI_PROCESSING=False), []

    def note(payload):
        times.append(time.perf_counter())
        if len(times) == SAMPLED:
            os.kill(os.getpid(), signal.SIGTERM)

    for first in range(0, count, BATCH):
        app.client().add_tasks(queue, [probe.PAYLOAD] * min(BATCH, count - first))
    worker = app.worker()
    worker.register_task(queue, note)
    worker.listen_tasks()
    return statistics.median(later - earlier for earlier, later in pairwise(times)) * 1e6


if __name__ == "__main__":
    few, many = gap_us("few", 1000), gap_us("many", int(sys.argv[1]) or 1_000_000)
    figures = {"claim_few_queued_us": few, "claim_many_queued_us": many}
    print(json.dumps(figures | {"claim_many_to_few_ratio": many / few}))
