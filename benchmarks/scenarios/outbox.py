"""An outbox in PostgreSQL: how fast a backlog is relayed and run, and how soon a lone row."""

import json
import math
import os
import random
import sys
import time
from contextlib import ExitStack

import probe
import sqlalchemy as sa
from machine import SyncedPostgresServer

from conqueue.outbox import metadata, table
from scenarios import make_app, wait_until_settled, worker

ROWS, BATCH, COMMITS = 300_000, 10_000, 300

app = make_app()
app.worker().register_task("q", lambda payload: None)
app.worker().register_task("clock", lambda payload: time.monotonic())
client = app.client()


def rate(engine, url, count, traced):
    """From the first row's leaving until the last outcome. If `traced`, each has its own meta."""
    for first in range(0, count, BATCH):
        with engine.begin() as connection:
            payloads = [probe.PAYLOAD] * min(BATCH, count - first)
            for part in ([one] for one in payloads) if traced else [payloads]:
                meta = {"traceparent": os.urandom(27).hex()} if traced else None
                client.add_tasks("q", part, meta=meta, transaction=connection)
    with engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        first, last = connection.execute(
            sa.select(sa.func.min(table.c.seq), sa.func.max(table.c.seq))
        ).one()
        with worker("scenarios.outbox", CONQUEUE_OUTBOX_URL=url):
            start = wait_until_gone(connection, first)
            wait_until_gone(connection, last)
            wait_until_settled(client.queue("q"))
            return count / (time.perf_counter() - start)


def wait_until_gone(connection, seq):
    """Returns when it was last seen."""
    while True:
        seen_at = time.perf_counter()
        time.sleep(0.01)
        if not connection.scalar(sa.select(table.c.seq).filter_by(seq=seq)):
            return seen_at


def delays_ms(engine, count):
    """From just before the commit, so they include it."""
    sent = []
    for _ in range(count):
        time.sleep(random.uniform(0.01, 0.06))
        with engine.begin() as connection:
            task = client.add_task("clock", transaction=connection)
            sent.append((task, time.monotonic()))
    return sorted((task.result(timeout=30) - at) * 1000 for task, at in sent)


if __name__ == "__main__":
    count = int(sys.argv[1]) or ROWS
    with ExitStack() as stack:
        stack.callback((server := SyncedPostgresServer(os.getcwd())).stop)
        url = server.url.replace("postgresql:", "postgresql+psycopg:")
        metadata.create_all(engine := sa.create_engine(url))
        figures = {
            "outbox_per_s": rate(engine, url, count, traced=False),
            "outbox_traced_per_s": rate(engine, url, count // 5, traced=True),
        }
        with worker("scenarios.outbox", CONQUEUE_OUTBOX_URL=url):
            delays_ms(engine, 20)
            delays = delays_ms(engine, COMMITS)
        engine.dispose()
    for p in (50, 99):
        figures[f"commit_to_start_p{p}_ms"] = delays[math.ceil(len(delays) * p / 100) - 1]
    print(json.dumps(figures))
