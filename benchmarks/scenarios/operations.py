"""The dashboard, a search and the command line, with 1,000,000 queued and 200,000 failed tasks."""

import importlib
import json
import logging
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext

import httpx
from adapters import ON_SQLITE
from machine import HOST, free_port

from conqueue.lib.records import FINISHED, LISTED
from conqueue.web.pages.queue import PAGE_SIZE
from scenarios import make_app, running, slowest_command, worker

app = make_app(WEB_TOKEN="token", RETRY_BEHAVIOUR=(False, 0))
logging.getLogger("conqueue").setLevel(logging.CRITICAL)
client, queue = app.client(), app.client().queue("q")
COMMAND = ["-m", "conqueue"]
APP = ["--app", "scenarios.operations"]
FIRST_ORDER = 1_000_000  # so that no order's number is the start of another's
KINDS = 5


@app.task(name="shop.charge", queue="q")
def charge(order: int, email: str) -> None:
    """It fails in five ways, one of which is much the commonest."""
    match order % 10:
        case 0:
            importlib.import_module("absent_payments")
        case 1:
            json.loads(f"<html>No order for {email}</html>")
        case 2:
            {}[email]
        case 3:
            try:
                int(email)
            except ValueError as error:
                raise LookupError(f"{email} is no customer's number") from error
    raise OSError(f"mailbox full for {email}")


def add_orders(first, count):
    for start in range(first, first + count, 50_000):
        orders = range(start, min(start + 50_000, first + count))
        charge.enqueue_many((order, f"customer{order}@example.com") for order in orders)


def fill(failed, queued):
    add_orders(FIRST_ORDER, failed)
    while queue.stats().failed < failed:
        time.sleep(0.5)
    if len(groups := queue.failures()) != KINDS:
        raise SystemExit(f"Expected {KINDS} groups of failures: {groups}")
    queue.pause()
    add_orders(FIRST_ORDER + failed, queued)
    for number in range(100):
        client.add_schedule(f"user-{number}", every=86400, queue="q")


def seconds_of(act, *arguments, **options):
    start = time.perf_counter()
    act(*arguments, **options)
    return time.perf_counter() - start


def pages(text):
    """Their addresses, by the name of their figure."""
    stats, group = queue.stats(), max(queue.failures(), key=lambda one: one.count)
    found = {name: f"/{name}" for name in ("failures", "workers", "schedules", "metrics")}
    found |= {"overview": "/", "overview_day": "/?span=day", "search": f"/search?q={text}"}
    found |= {"task": f"/task?id={group.last_task_id}"}
    lists = {one: (f"status={one}", getattr(stats, one, 0)) for one in (*LISTED, *FINISHED)}
    lists["group"] = f"status=failed&group={group.id}", group.count
    for name, (query, count) in lists.items():
        found[name] = f"/queue?name=q&{query}"
        if count > PAGE_SIZE:
            found[f"{name}_last"] = f"{found[name]}&page={-(-count // PAGE_SIZE)}"
    return found


def time_pages(address, text):
    with httpx.Client(base_url=address, auth=("", "token"), trust_env=False, timeout=60) as browser:
        load = lambda page: browser.get(page).raise_for_status()  # noqa: E731
        times = {
            f"page_{name}_ms": max(seconds_of(load, page) for _ in range(3)) * 1000
            for name, page in pages(text).items()
        }
    return {"slowest_page_ms": max(times.values()), **times}


def search_failed(text):
    if len(found := list(queue.search(text, status="failed"))) != 1:
        raise SystemExit(f"The search for {text!r} found {len(found)} tasks.")


def health_seconds():
    command = [sys.executable, *COMMAND, "health", "--url", app.settings.store]
    return statistics.median(
        seconds_of(subprocess.run, command, check=True, capture_output=True) for _ in range(5)
    )


def wait_until_served(address):
    httpx.Client(transport=httpx.HTTPTransport(retries=7), trust_env=False).get(
        f"{address}/healthz"
    )


def watching(figures, name):
    return nullcontext() if ON_SQLITE else slowest_command(figures, name)


if __name__ == "__main__":
    figures, port, queued = {}, free_port(), int(sys.argv[1]) or 1_000_000
    wanted = f"order {FIRST_ORDER + queued // 10}"
    with worker("scenarios.operations"), running(*COMMAND, "web", *APP, "--port", str(port)):
        fill(queued // 5, queued)
        wait_until_served(address := f"http://{HOST}:{port}")
        with watching(figures, "looking_slowest_command_ms"):
            figures |= time_pages(address, wanted)
            figures["search_failed_s"] = seconds_of(search_failed, wanted)
            figures["health_s"] = health_seconds()
        with watching(figures, "operations_slowest_command_ms"):
            figures["retry_all_s"] = seconds_of(queue.retry_failed)
            figures["purge_s"] = seconds_of(queue.purge)
    print(json.dumps(figures))
