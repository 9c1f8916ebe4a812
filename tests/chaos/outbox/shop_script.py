"""A *shop*: a process that writes orders and adds their tasks, in the same transactions.

It runs until it is killed, and prints a line of JSON for each transaction that it saw to its end.
"""

import itertools
import json
import os
import random
import sys
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.orm import Session

from tests.chaos.durable.handlers import app
from tests.chaos.outbox.database import orders
from tests.chaos.outbox.handlers import IN_TURN_QUEUE, confirm

# For each thread, how long its transactions may stay open. The second's are overtaken.
_OPEN_SECONDS = [(0,), (0.2, 1, 3)]
_PAUSE_SECONDS = 0.4
_ROLLBACK_SHARE = 0.2
_KEYS = 5


def main(name, seed, settings, outbox_url):
    app.reconfigure(**settings)
    engine, threads = sa.create_engine(outbox_url), ThreadPoolExecutor()
    selling = [
        threads.submit(_sell, engine, f"{name}.{place}", random.Random(seed + place), seconds)
        for place, seconds in enumerate(_OPEN_SECONDS)
    ]
    ended, _ = wait(selling, return_when=FIRST_EXCEPTION)
    error = ended.pop().exception()
    sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)  # the other thread would go on


def _sell(engine, prefix, chance, open_seconds):
    names = (f"{prefix}.{number}" for number in itertools.count())
    while True:
        time.sleep(chance.uniform(0, _PAUSE_SECONDS))
        with suppress(sa.exc.OperationalError), Session(engine) as session:
            add = chance.choice([_add_one, _add_with_own_ids, _add_many, _add_in_turn])
            rows = add(session, names, chance)
            session.execute(orders.insert(), rows)
            written_at = time.monotonic()
            time.sleep(chance.choice(open_seconds))
            commits = chance.random() > _ROLLBACK_SHARE
            session.commit() if commits else session.rollback()
            os.write(1, f"{json.dumps([written_at, time.monotonic(), commits])}\n".encode())


def _add_one(session, names, chance):
    name, priority = next(names), chance.choice([0, 5])
    task = confirm.options(transaction=session, priority=priority).enqueue(name)
    return [{"name": name, "id": task.id}]


def _add_with_own_ids(session, names, chance):
    return _add_many(session, names, chance, task_id=lambda name: f"order-{name}")


def _add_many(session, names, chance, **options):
    own = list(itertools.islice(names, chance.randint(1, 6)))
    tasks = confirm.options(transaction=session, **options).enqueue_many(zip(own))
    return [{"name": name, "id": task.id} for name, task in zip(own, tasks, strict=True)]


def _add_in_turn(session, names, chance):
    options = {"queue": IN_TURN_QUEUE, "key": chance.randrange(_KEYS)}
    rows = _add_many(session, names, chance, **options)
    before = [None, *(row["name"] for row in rows[:-1])]
    return [row | {"follows": name} for row, name in zip(rows, before, strict=True)]


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
