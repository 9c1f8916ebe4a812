"""1,000,000 queued tasks with no priority, against as many with 3 and with all 201, at random."""

import json
import random
import sys

import probe

from scenarios import drain_rate, make_app, worker

TASKS, BATCH = 1_000_000, 50_000

app = make_app()
app.worker().register_task("q", lambda payload: None)
client = app.client()


def rate(count, priorities):
    def fill():
        choose = (lambda payload: random.choice(priorities)) if priorities else None
        for first in range(0, count, BATCH):
            client.add_tasks("q", [probe.PAYLOAD] * min(BATCH, count - first), priority=choose)

    return drain_rate(client.queue("q"), fill)


if __name__ == "__main__":
    count = int(sys.argv[1]) or TASKS
    with worker("scenarios.priorities"):
        client.add_task("q").result(timeout=30)
        figures = {"priority_none_per_s": (none := rate(count, None))}
        for priorities in ((-10, 0, 10), range(-100, 101)):
            name = f"priority_{len(priorities)}_levels"
            figures[f"{name}_per_s"] = rate(count, priorities)
            figures[f"{name}_to_none_ratio"] = figures[f"{name}_per_s"] / none
    print(json.dumps(figures))
