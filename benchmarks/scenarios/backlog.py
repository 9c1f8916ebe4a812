"""A backlog of 3,000,000 against one of 300,000: time per task, and the worker's memory."""

import json
import time

import probe

from scenarios import make_app, peak_memory_kib, worker

app = make_app()
app.worker().register_task("q", lambda payload: None)
client, queue = app.client(), app.client().queue("q")


def drain(count):
    """Microseconds per task, until the last outcome is recorded; and the peak memory in MiB."""
    with worker("scenarios.backlog"):
        client.add_task("q").result(timeout=30)
        queue.pause()
        for _ in range(count // 100_000):
            client.add_tasks("q", [probe.PAYLOAD] * 100_000)
        start = time.perf_counter()
        queue.resume()
        while (stats := queue.stats()).queued + stats.running:
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        [about] = client.workers()
        peak_kib = sum(map(peak_memory_kib, [about.pid, *(child.pid for child in about.children)]))
    return seconds / count * 1e6, peak_kib / 1024


if __name__ == "__main__":
    figures = {}
    for name, count in (("300k", 300_000), ("3m", 3_000_000)):
        figures[f"backlog_{name}_us_per_task"], figures[f"backlog_{name}_peak_rss_mib"] = drain(
            count
        )
    print(json.dumps(figures))
