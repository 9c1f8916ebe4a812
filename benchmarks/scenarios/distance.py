"""Tasks that sleep 5 ms, on loopback and then 2 ms from Redis."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import probe
from adapters import HOST, PORT

from scenarios import make_app, running, wait_until_settled, worker

SLEEP, DISTANCE, TOLERANCE = 0.005, 0.002, 0.00015
TASKS = 2_000


def nap(payload):
    time.sleep(SLEEP)
    probe.noop(payload)


app = make_app()
app.worker().register_task("q", nap)


def round_trip(port):
    """The median of many PINGs, as far apart as a child's calls are."""
    seconds = []
    with socket.create_connection((HOST, port)) as link:
        for _ in range(100):
            time.sleep(SLEEP)
            start = time.perf_counter()
            link.sendall(b"PING\r\n")
            link.recv(64)
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


@contextmanager
def relay():
    """Gives a port that is DISTANCE further from Redis, and what it was measured to add."""
    hold = DISTANCE / 2
    for _ in range(5):
        arguments = ["-m", "scenarios.relay", str(PORT), str(hold)]
        with running(*arguments, stdout=subprocess.PIPE) as process:
            port = int(process.stdout.readline())
            added = round_trip(port) - round_trip(PORT)
            if abs(added - DISTANCE) < TOLERANCE:
                yield port, added
                return
        hold = max(0, hold - (added - DISTANCE) / 2)  # the relay's own work takes time too
    raise SystemExit(f"The relay adds {added * 1e3:.2f} ms, not {DISTANCE * 1e3:g}.")


def tasks_per_s(port, count):
    app.client().add_tasks("q", [probe.PAYLOAD] * count)
    folder = tempfile.mkdtemp(dir=os.environ["BENCHMARK_DIR"])
    marks = probe.Marks(folder)
    with worker("scenarios.distance", BENCHMARK_URL=f"redis://{HOST}:{port}", BENCHMARK_DIR=folder):
        marks.wait(count, timeout=300)
        wait_until_settled(app.client().queue("q"))
        return count / (time.monotonic() - min(marks.values()) + SLEEP)


if __name__ == "__main__":
    count = int(sys.argv[1]) or TASKS
    near = tasks_per_s(PORT, count)
    with relay() as (port, added):
        far = tasks_per_s(port, count)
    figures = {
        "distance_loopback_per_s": near,
        "distance_relayed_per_s": far,
        "distance_percent_of_loopback": 100 * far / near,
        "distance_added_round_trip_ms": added * 1e3,
    }
    print(json.dumps(figures))
