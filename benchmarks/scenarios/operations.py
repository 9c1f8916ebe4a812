"""The dashboard and the command line, with 1,000,000 queued and 200,000 failed tasks."""

import json
import logging
import statistics
import subprocess
import sys
import time

import httpx
import probe
from machine import HOST, free_port

from scenarios import make_app, running, slowest_command, worker

app = make_app(WEB_TOKEN="token", RETRY_BEHAVIOUR=(False, 0))
app.worker().register_task("q", int)
logging.getLogger("conqueue").setLevel(logging.CRITICAL)
client, queue = app.client(), app.client().queue("q")
COMMAND = ["-m", "conqueue"]
APP = ["--app", "scenarios.operations"]


def seconds_of(act, *arguments, **options):
    start = time.perf_counter()
    act(*arguments, **options)
    return time.perf_counter() - start


def slowest_page_ms(address):
    group, task = queue.failures()[0].id, next(queue.tasks("failed")).id
    pages = [
        "/",
        "/?span=day",
        "/failures",
        "/workers",
        "/schedules",
        "/metrics",
        f"/task?id={task}",
    ]
    for query in ("", "&page=20000", "&status=failed&page=4000", f"&status=failed&group={group}"):
        pages.append(f"/queue?name=q{query}")
    with httpx.Client(base_url=address, auth=("", "token"), trust_env=False) as browser:
        return (
            max(seconds_of(lambda p=p: browser.get(p).raise_for_status()) for p in pages * 3) * 1000
        )


def wait_until_served(address):
    httpx.Client(transport=httpx.HTTPTransport(retries=7), trust_env=False).get(
        f"{address}/healthz"
    )


if __name__ == "__main__":
    figures, port = {}, free_port()
    with worker("scenarios.operations"), running(*COMMAND, "web", *APP, "--port", str(port)):
        client.add_tasks("q", [probe.PAYLOAD] * 200_000)
        while queue.stats().failed < 200_000:
            time.sleep(0.2)
        queue.pause()
        client.add_tasks("q", [probe.PAYLOAD] * 1_000_000)
        wait_until_served(address := f"http://{HOST}:{port}")
        health = [sys.executable, *COMMAND, "health", "--url", app.settings.store]
        with slowest_command(figures, "operations_slowest_command_ms"):
            figures["slowest_page_ms"] = slowest_page_ms(address)
            figures["health_s"] = statistics.median(
                seconds_of(subprocess.run, health, check=True, capture_output=True)
                for _ in range(5)
            )
            figures["retry_all_s"] = seconds_of(queue.retry_failed)
            figures["purge_s"] = seconds_of(queue.purge)
    print(json.dumps(figures))
