import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial

import asyncpg
import probe
import typical
import uvloop
from pgqueuer import DatabaseRetryEntrypointExecutor, Queries, QueueManager

from adapters import PROCESSES, TYPICAL, URL, WORKLOAD, option

BATCH = option("batch", 1000, latency=10)

PACKAGE = "pgqueuer"
IMPORT = "from pgqueuer import QueueManager"
ACK = "after execution (picked again when its heartbeat is stale)"
CONFIG = f"asyncpg on uvloop, durable tables, batch size {BATCH}, a log row but no result"
if TYPICAL:
    CONFIG += ", retry executor, asyncio.timeout, trace in headers, a tracer"
TASKS = 50_000 if TYPICAL else 100_000
WORKERS = None if WORKLOAD in ("io", "memory") else [["-m", "adapters.pgqueuer"]] * PROCESSES


@asynccontextmanager
async def connected():
    connection = await asyncpg.connect(URL)
    try:
        yield connection
    finally:
        await connection.close()


async def prepare():
    async with connected() as connection:
        await Queries.from_asyncpg_connection(connection).install()


@asynccontextmanager
async def producer():
    async with connected() as connection:
        queries = Queries.from_asyncpg_connection(connection)

        def add_many(payloads, headers=None):
            count = len(payloads)
            return queries.enqueue(["t"] * count, payloads, [0] * count, headers=headers)

        def add_orders(calls):
            return add_many(
                [json.dumps(vars(order)).encode() for order, _ in calls],
                [{"traceparent": trace} for _, trace in calls],
            )

        if TYPICAL:
            yield None, add_orders
        else:
            yield (
                lambda payload: queries.enqueue("t", payload.encode()),
                lambda payloads: add_many([payload.encode() for payload in payloads]),
            )
        await connection.execute("VACUUM ANALYZE")  # as autovacuum would, given time


@asynccontextmanager
async def outcomes():
    async with connected() as connection:
        # The statement that logs a job's outcome also deletes its row.
        yield lambda count: connection.fetchval("SELECT NOT EXISTS (SELECT FROM pgqueuer)")


class Tracer:
    @asynccontextmanager
    async def trace_process(self, job):
        token = typical.TRACE.set(job.headers["traceparent"])
        try:
            yield
        finally:
            typical.TRACE.reset(token)


async def confirm(job):
    async with asyncio.timeout(typical.TIMEOUT):
        typical.confirm(typical.Order(**json.loads(job.payload)))


async def work():
    body = probe.sync_task(WORKLOAD)

    async def process(job):
        body(job.payload.decode())

    async with connected() as connection:
        queries = Queries.from_asyncpg_connection(connection)
        if TYPICAL:
            manager = QueueManager(queries, tracer=Tracer())
            retrying = partial(DatabaseRetryEntrypointExecutor, max_attempts=typical.RETRIES)
            manager.entrypoint("t", executor_factory=retrying)(confirm)
        else:
            manager = QueueManager(queries)
            manager.entrypoint("t")(process)
        await manager.run(batch_size=BATCH)


if __name__ == "__main__":
    uvloop.run(work())
