"""HTTP tasks beside a bare httpx loop, each in one process with 100 requests at once."""

import asyncio
import json
import time

import httpx
import probe
from machine import HOST, free_port

from scenarios import make_app, running, worker

REQUESTS, AT_ONCE = 5000, 100
app = make_app(POOLSIZE_PER_WORKER=1, CONCURRENCY=AT_ONCE, HTTP_ALLOWED_HOSTS=[HOST])


async def bare_per_s(url, clients, requests):
    async def post_some(client):
        for _ in range(requests // AT_ONCE):
            (await client.post(url, data={"url": url, "params": probe.PAYLOAD})).raise_for_status()

    start = time.perf_counter()
    await asyncio.gather(*(post_some(clients[n % len(clients)]) for n in range(AT_ONCE)))
    return requests / (time.perf_counter() - start)


def tasks_per_s(url):
    client = app.client()
    client.add_http_task(url, "warm-up").result(timeout=30)
    client.queue("http").pause()
    tasks = [client.add_http_task(url, probe.PAYLOAD) for _ in range(REQUESTS)]
    start = time.perf_counter()
    client.queue("http").resume()
    while (stats := client.queue("http").stats()).queued + stats.running:
        time.sleep(0.02)
    seconds = time.perf_counter() - start
    assert {task.status() for task in tasks} == {"succeeded"}
    return REQUESTS / seconds


if __name__ == "__main__":
    port, tls = free_port(), httpx.create_ssl_context()
    url = f"http://{HOST}:{port}/"
    with running("-m", "scenarios.mock_site", str(port)), worker("scenarios.http_tasks"):
        figures = {"http_tasks_per_s": tasks_per_s(url)}
        for name, count, requests in (("shared", 1, 1000), ("own", AT_ONCE, REQUESTS)):
            clients = [
                httpx.AsyncClient(verify=tls, trust_env=False, timeout=60) for _ in range(count)
            ]
            figures[f"httpx_{name}_client_per_s"] = asyncio.run(bare_per_s(url, clients, requests))
    print(json.dumps(figures))
