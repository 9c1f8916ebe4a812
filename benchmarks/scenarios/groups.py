"""A group of 1,000,000 against one of 100,000, a group that grows, and a cancelled one."""

import json
import sys
import time

import probe

from conqueue import current_task
from scenarios import longest_fork, make_app, slowest_command, wait_for_rewrite, worker

MEMBERS = 1_000_000
BATCH = 10_000
TIMEOUT_SECONDS = 600
AFTERMATH_SECONDS = 2

app = make_app()
app.worker().register_task("q", lambda payload: None)
client = app.client()


@app.task(queue="pages", name="fetch")
def fetch(page: int, pages: int) -> None:
    """Each page links to two new ones, and back to the one that linked to it."""
    for link in (2 * page, 2 * page + 1, page // 2):
        if 1 <= link <= pages:
            add_page(current_task().group, link, pages)


def add_page(group, page, pages):
    fetch.options(group=group, unique=f"https://example.com/pages/{page}").enqueue(page, pages)


def add_members(group, count):
    for first in range(0, count, BATCH):
        client.add_tasks("q", [probe.PAYLOAD] * min(BATCH, count - first), group=group)


def wait_for(group, count, ending):
    stats = group.wait(timeout=TIMEOUT_SECONDS)
    if not stats.added == getattr(stats, ending) == count:
        raise SystemExit(f"Expected {count} members, all {ending}: {stats}")


def bulk_seconds(count):
    start = time.perf_counter()
    with client.group() as group:
        add_members(group, count)
    wait_for(group, count, "succeeded")
    return time.perf_counter() - start


def growing_seconds(count):
    start = time.perf_counter()
    with client.group() as group:
        add_page(group, 1, count)
    wait_for(group, count, "succeeded")
    return time.perf_counter() - start


def cancel_seconds(count):
    client.queue("q").pause()
    with client.group() as group:
        add_members(group, count)
    start = time.perf_counter()
    group.cancel()
    wait_for(group, count, "cancelled")
    seconds = time.perf_counter() - start
    client.queue("q").resume()
    return seconds


def measure(name, seconds_for, count):
    figures = {f"{name}_members": count}
    wait_for_rewrite()
    with slowest_command(figures, f"{name}_slowest_command_ms"):
        figures[f"{name}_s"] = seconds_for(count)
        time.sleep(AFTERMATH_SECONDS)  # whatever is cleared away after the end counts too
    return figures


if __name__ == "__main__":
    large = max(int(sys.argv[1]) or MEMBERS, 100)
    figures = {}
    with worker("scenarios.groups"), longest_fork(figures, "group_longest_fork_ms"):
        bulk_seconds(100)
        time.sleep(1)  # let every process finish starting
        figures |= measure("group_small", bulk_seconds, large // 10)
        figures |= measure("group_large", bulk_seconds, large)
        figures["group_large_to_small_ratio"] = figures["group_large_s"] / figures["group_small_s"]
        figures |= measure("group_growing", growing_seconds, large // 50)
        figures |= measure("group_cancel", cancel_seconds, large // 10)
    print(json.dumps(figures))
