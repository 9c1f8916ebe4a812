"""Run a mixed load through random faults, on a single Redis and then on a Cluster.

The exit status is 0 only if no task was lost and a fault explains each repeat.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.audit import audit
from tests.chaos.faults import Fleet, OnCluster, OnOneRedis
from tests.chaos.load import Producer
from tests.support.project import Project

# Random kills are nobody's fault, so no task may fail for them.
SETTINGS = {"LEASE_SECONDS": 3, "CRASH_RETRIES": 1000, "RESULT_TTL": 30}
SETTINGS |= {"QUEUES": {"keyed": {"max_running_per_key": 2}}, "RETRY_BACKOFF": (0.1, 1)}


def main():
    parser = argparse.ArgumentParser(prog="tools/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="picks the faults and the load")
    parser.add_argument("--seconds", type=float, default=60, help="of load, over both set-ups")
    parser.add_argument("--rate", type=int, default=5000, help="tasks a second, at most")
    arguments = parser.parse_args()

    findings = []
    for setup in (OnOneRedis, OnCluster):
        with tempfile.TemporaryDirectory(prefix="conqueue-chaos-") as folder:
            findings.append(found := run(setup, Path(folder), arguments))
        print(f"{setup.title}:\n{found}\n", flush=True)
    print(f"In all, with seed {arguments.seed}:\n{findings[0] + findings[1]}")
    return any(found.problems for found in findings)


def run(setup, folder, arguments):
    chance = random.Random(arguments.seed)
    with setup(folder) as store, Project(folder, REDIS_URL=store.url, **SETTINGS) as project:
        project.shows_output = False
        fleet, client = Fleet(project, store, chance), project.client()
        with Producer(client, arguments.seed, arguments.rate) as producer:
            fleet.cause_faults(until=time.monotonic() + arguments.seconds / 2)
        drained = wait_until_drained(client)
        left = [stats for stats in client.stats() if not drained or stats.failed]
    return audit(folder, producer, fleet.faults, left)


def wait_until_drained(client):
    """Gives up once nothing has changed for longer than any recovery should take."""
    last, deadline = None, None
    while left := sum(s.queued + s.running + s.scheduled + s.waiting for s in client.stats()):
        if left != last:
            last, deadline = left, time.monotonic() + 30
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


sys.exit(main())
