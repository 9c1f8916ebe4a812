"""DBOS on its fastest path: each worker calls its share of the workflows itself, with no queue."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import asyncpg
import probe
from dbos import DBOS

from adapters import PROCESSES, URL, option

THREADS = option("threads", 1)  # per process
SYNCS = option("synchronous_commit", "off")  # as systems.py has set its server up
FOLDER = Path(os.environ["BENCHMARK_DIR"])
PAYLOADS = FOLDER / "payloads.txt"  # in place of a queue

PACKAGE = "dbos"
IMPORT = "from dbos import DBOS"
ACK = "after execution (recovered when its executor restarts, or by Conductor)"
CONFIG = f"workflows called directly, {THREADS} at once in a process, synchronous_commit {SYNCS}"
TASKS = 1_000
WORKERS = [["-m", "adapters.dbos", str(index)] for index in range(PROCESSES)]


async def prepare():
    DBOS.migrate(URL)


@contextmanager
def producer():
    with PAYLOADS.open("w") as file:
        yield lambda payload: print(payload, file=file), None


@asynccontextmanager
async def outcomes():
    connection = await asyncpg.connect(URL)
    query = "SELECT count(*) >= $1 FROM dbos.workflow_status WHERE status = 'SUCCESS'"
    try:
        yield lambda count: connection.fetchval(query, count)
    finally:
        await connection.close()


def work(index):
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": URL,
            "application_version": "1",
            "executor_id": f"worker-{index}",
            "enable_otlp": False,
            "log_level": "ERROR",
            "run_migrations": False,
            "sys_db_pool_size": THREADS + 10,  # so that no workflow waits for a connection
        }
    )
    step = DBOS.step(name="noop")(probe.step)

    @DBOS.workflow(name="steps")
    def run_steps(payload):
        for number in range(probe.STEPS):
            step(number)

    DBOS.launch()
    share = PAYLOADS.read_text().splitlines()[index::PROCESSES]
    wait_for_the_others(index)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run_steps, share))
    threading.Event().wait()  # the trial stops it, after reading its CPU time


def wait_for_the_others(index):
    """The clock starts at the first step, so no launch may still be under way by then."""
    (FOLDER / f"{index}.launched").touch()
    while len(list(FOLDER.glob("*.launched"))) < PROCESSES:
        time.sleep(0.002)


if __name__ == "__main__":
    work(int(sys.argv[1]))
