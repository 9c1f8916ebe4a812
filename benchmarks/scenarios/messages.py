"""From `task.send` to the handler going on after `receive`, for tasks that have left the worker."""

import json
import math
import sys
import time

from conqueue import current_task
from scenarios import make_app, wait_until_waiting, worker

TASKS = 1_000
WARM_UP = 20
GAP_SECONDS = 0.01

app = make_app()


@app.task(queue="q", name="approve")
def await_approval() -> float:
    me = current_task()
    me.step("prepare", dict)
    sent_at = me.receive("approval", timeout=86_400)
    return time.monotonic() - sent_at


def delays_ms(count):
    tasks = await_approval.enqueue_many([()] * count)
    wait_until_waiting(app.client().queue("q"), count)
    time.sleep(1)  # let every process finish starting and go idle
    for task in tasks:
        time.sleep(GAP_SECONDS)
        task.send("approval", time.monotonic())
    time.sleep(GAP_SECONDS)  # so that reading results does not disturb the last one
    return sorted(task.result(timeout=30) * 1000 for task in tasks)


if __name__ == "__main__":
    with worker("scenarios.messages"):
        delays_ms(WARM_UP)
        delays = delays_ms(min(int(sys.argv[1]) or TASKS, TASKS))
    figures = {
        f"send_to_receive_p{p}_ms": delays[math.ceil(len(delays) * p / 100) - 1] for p in (50, 99)
    }
    print(json.dumps(figures))
