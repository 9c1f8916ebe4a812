"""Redis's CPU time to claim and settle one task of a kind."""

import json
import os
import sys
import time

import probe
import redis
from adapters import URL, WORKLOAD
from kinds import DELAY, KINDS

from scenarios import make_app, wait_until_settled, worker

NAME = WORKLOAD.partition(":")[2]
KIND = KINDS[NAME]
WARM_UP = 10
SCRIPT_COMMANDS = ["eval", "evalsha", "fcall"]


def handle(payload):
    probe.noop(payload)
    return KIND.result


app = make_app(**KIND.settings)
app.worker().register_task("q", handle)


def add(numbers):
    client = app.client()
    for n in numbers:
        client.add_task("q", KIND.payload, **KIND.options(n))


def counters(server):
    """CPU seconds and script calls so far."""
    cpu, commands = server.info("cpu"), server.info("commandstats")
    scripts = sum(commands.get(f"cmdstat_{name}", {}).get("calls", 0) for name in SCRIPT_COMMANDS)
    return cpu["used_cpu_sys"] + cpu["used_cpu_user"], scripts


def drain(count):
    """The counters before and after it."""
    server, queue = redis.Redis.from_url(URL), app.client().queue("q")
    marks = probe.Marks(os.environ["BENCHMARK_DIR"])

    def finish(tasks):
        marks.wait(tasks, timeout=300)  # asks Redis nothing
        wait_until_settled(queue)
        return counters(server)

    add(range(count, count + WARM_UP))
    with worker("scenarios.redis_cpu"):
        finish(WARM_UP)  # the scripts are loaded
        if NAME != "delay":
            queue.pause()
            add(range(count))
            time.sleep(0.5)  # every child has started and gone idle
            before = counters(server)
            queue.resume()
            return before, finish(WARM_UP + count)
    # A worker would promote these even while their queue is paused, so it starts when they are due.
    add(range(count))
    time.sleep(DELAY)
    before = counters(server)
    with worker("scenarios.redis_cpu"):
        return before, finish(WARM_UP + count)


if __name__ == "__main__":
    count = int(sys.argv[1]) or KIND.tasks
    seconds, scripts = ((end - start) / count for start, end in zip(*drain(count), strict=True))
    if NAME == "alone" and not 1 <= scripts < 1.1:
        raise SystemExit(f"Not one claim for each task: {scripts:.3f} script calls each.")
    figures = {f"redis_cpu_{NAME}_us": seconds * 1e6, f"redis_cpu_{NAME}_scripts": scripts}
    print(json.dumps(figures))
