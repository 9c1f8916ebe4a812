"""What 1,000,000 sleeping tasks cost Redis and an idle worker."""

import json
import sys
import time

import redis
from adapters import URL
from machine import cpu_seconds

from conqueue import current_task
from scenarios import (
    longest_fork,
    make_app,
    slowest_command,
    wait_for_rewrite,
    wait_until_waiting,
    worker,
)

TASKS = 1_000_000
BATCH = 10_000
IDLE_SECONDS = 20

app = make_app()
client, queue = app.client(), app.client().queue("q")
server = redis.Redis.from_url(URL)


def charge(order_id: int) -> dict:
    return {"charge": f"ch_{order_id:024}", "cents": 4999, "currency": "EUR"}


@app.task(queue="q", name="shop.orders.follow_up")
def follow_up(order_id: int, email: str) -> None:
    me = current_task()
    me.step("charge", charge, order_id)
    me.sleep("until the review", 86_400)


def put_to_sleep(count):
    """Returns the last of the tasks."""
    for first in range(0, count, BATCH):
        numbers = range(first, min(first + BATCH, count))
        tasks = follow_up.enqueue_many((10**7 + n, f"customer{n}@example.com") for n in numbers)
    wait_until_waiting(queue, count)
    return tasks[-1]


def idle_costs(label):
    [about] = client.workers()
    pids = [about.pid, *(child.pid for child in about.children)]
    wait_for_rewrite()
    time.sleep(5)  # until the children's regular looks have begun
    before, worker_before = server.info(), cpu_seconds(pids)
    time.sleep(IDLE_SECONDS)
    after, worker_after = server.info(), cpu_seconds(pids)

    def growth(*fields):
        return sum(after[field] - before[field] for field in fields)

    totals = {
        "worker_cpu_ms": (worker_after - worker_before) * 1000,
        "redis_cpu_ms": growth("used_cpu_sys", "used_cpu_user") * 1000,
        "commands": growth("total_commands_processed") - 1,  # less our own INFO
    }
    return {f"{label}_{name}_per_s": total / IDLE_SECONDS for name, total in totals.items()}


def stored_bytes():
    server.slowlog_reset()  # its entries take memory too
    memory = server.info("memory")
    return memory["used_memory"] - memory["mem_aof_buffer"]


if __name__ == "__main__":
    count = int(sys.argv[1]) or TASKS
    with worker("scenarios.sleepers"):
        put_to_sleep(1).cancel()  # the first pays for scripts and key set-up
        figures = {"sleepers": count, **idle_costs("no_sleepers")}
        empty = stored_bytes()
        with (
            longest_fork(figures, "sleepers_longest_fork_ms"),
            slowest_command(figures, "sleepers_slowest_command_ms"),
        ):
            start = time.perf_counter()
            put_to_sleep(count)
            figures["sleepers_put_to_sleep_per_s"] = count / (time.perf_counter() - start)
        figures |= idle_costs("sleepers")
        figures["sleepers_redis_bytes_per_task"] = (stored_bytes() - empty) / count
    print(json.dumps(figures))
