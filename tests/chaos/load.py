"""The tasks, and the producer that adds them. A task's payload is its number."""

import asyncio
import itertools
import os
import random
import struct
import threading
import time
from pathlib import Path

from conqueue import StoreError, TaskNotFound, current_task
from tests.support.ledger import FOLDER_VARIABLE

# One write to a file for each start and end, so the ledger outlives any process and any Redis.
MARK = struct.Struct("=IBBd")  # number, whether it is an end, shard, time
_files = {}


def note(number, ended):
    if (pid := os.getpid()) not in _files:
        path = Path(os.environ[FOLDER_VARIABLE], f"{pid}.marks")
        _files[pid] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(
        _files[pid], MARK.pack(number, ended, int(current_task().id[:2], 16), time.monotonic())
    )


def quick(number):
    note(number, False)
    note(number, True)


def slow(number):
    note(number, False)
    time.sleep(0.1)
    note(number, True)


async def waiting(number):
    note(number, False)
    await asyncio.sleep(0.05)
    note(number, True)


SERIAL = {"keyed": quick, "later": quick, "slow": slow, "plain": quick}
CONCURRENT = {"async": waiting, "keyed": quick}


class Producer(threading.Thread):
    """`accepted` has the numbers whose add returned, and `parents` is by dependent."""

    def __init__(self, client, seed, rate):
        super().__init__()
        self.accepted, self.parents, self.refused = [], {}, 0
        self._client = client
        self._chance = random.Random(seed)
        self._rate = rate
        self._numbers = itertools.count()
        self._done = threading.Event()
        self._error = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self.join()
        if self._error:
            raise self._error

    def run(self):
        start = time.monotonic()
        try:
            while not self._done.wait(len(self.accepted) / self._rate - (time.monotonic() - start)):
                self._add_a_round()
        except Exception as error:
            self._error = error

    def _add_a_round(self):
        self._add("plain", 800)
        self._add("async", 50)
        self._add("later", 30, delay=self._chance.uniform(0.1, 2))
        for _ in range(5):
            self._add("keyed", 20, key=str(self._chance.randrange(50)))
        parents = self._add("slow", 1) | self._add("plain", 1) | self._add("async", 2)
        for number in self._add("later", 5, depends_on=list(parents.values())):
            self.parents[number] = list(parents)

    def _add(self, queue, count, **options):
        numbers = [next(self._numbers) for _ in range(count)]
        try:
            ids = [task.id for task in self._client.add_tasks(queue, numbers, **options)]
        except StoreError as error:
            ids = error.added
        except TaskNotFound:
            ids = []  # an outage outlasted the parents' results
        self.accepted += numbers[: len(ids)]
        self.refused += count - len(ids)
        return dict(zip(numbers, ids, strict=False))
