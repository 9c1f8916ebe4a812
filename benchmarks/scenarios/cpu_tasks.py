"""Tasks of 1 ms of CPU, beside a bare multiprocessing.Pool.map on the same cores."""

import json
import multiprocessing
import time
import timeit

from scenarios import make_app, worker

TASKS = 10_000


def spin(rounds):
    """A fixed amount of work. Gives the time at which it ended."""
    sum(range(rounds))
    return time.monotonic()


def per_second(ends):
    return (len(ends) - 1) / (max(ends) - min(ends))


app = make_app()
app.worker().register_task("q", spin)

if __name__ == "__main__":
    rounds = int(100_000 * 0.001 / min(timeit.repeat(lambda: spin(100_000), number=1, repeat=50)))
    with multiprocessing.Pool(2) as pool:
        figures = {"pool_map_per_s": per_second(pool.map(spin, [rounds] * TASKS))}
    queue = app.client().queue("q")
    with worker("scenarios.cpu_tasks"):
        app.client().add_task("q", 1).result(timeout=30)
        queue.pause()
        tasks = app.client().add_tasks("q", [rounds] * TASKS)
        queue.resume()
        tasks[-1].result(timeout=60)
        figures["cpu_tasks_per_s"] = per_second([task.result() for task in tasks])
    figures["percent_of_pool_map"] = 100 * figures["cpu_tasks_per_s"] / figures["pool_map_per_s"]
    print(json.dumps(figures))
