"""An application with every kind of task. As a program, it adds them in rounds until TERM.

Its store and its outbox's database come from the environment. All else that it sets is its limits.
"""

import asyncio
import itertools
import logging
import os
import signal
import threading
import time
from dataclasses import dataclass

from sqlalchemy import create_engine

from conqueue import Conqueue, GiveUp, TaskFailed, current_task

ROUND_SECONDS = 2
_WAIT_SECONDS = 120

log = logging.getLogger("soak")
app = Conqueue(
    QUEUES={"hosts": {"rate_per_key": "50/s", "max_running": 3}, "ledger": {"ordered": True}}
)


@dataclass
class Order:
    number: int
    email: str


@app.task(timeout=60)
def confirm(order: Order) -> dict[str, str]:
    log.info("Confirming order %d", order.number)
    return {"to": order.email, "text": "thanks " * 150}


@app.task
async def notify(number: int) -> int:
    await asyncio.sleep(0.001)
    return number


@app.task(queue="hosts")
def fetch(number: int) -> int:
    return number


@app.task(queue="ledger")
def book(number: int) -> int:
    return number


@app.batch(queue="readings", size=20, wait=0.1)
def save(numbers: list[int]) -> list[int]:
    return numbers


@app.task(backoff=(0.1, 0.1))
def flaky(number: int) -> int:
    if current_task().attempt == 1:
        raise ConnectionError(f"order {number} met a dead connection")
    return number


@app.task
def hopeless(number: int) -> None:
    raise GiveUp(f"order {number} is wrong")


@app.task(queue="timed", timeout=0.05, retries=0)
def overlong() -> None:
    """The concurrent worker does not serve it: a thread that sleeps would cost it its child."""
    time.sleep(60)


@app.task(queue="fragile")
def crash_once(flag: str) -> None:
    """It has a worker of its own, so that the others' children live for the whole run."""
    if os.path.exists(flag):
        os.remove(flag)
        os.kill(os.getpid(), signal.SIGKILL)


@app.task
def fulfil(number: int) -> list[int]:
    me = current_task()
    me.emit(me.step("charge", str, number))
    me.receive("approval")
    me.sleep("cool off", 0.1)
    return me.join([me.spawn(f"parcel {index}", notify, index) for index in range(2)])


@app.task
def crawl(depth: int) -> None:
    for link in range(2 if depth else 0):
        crawl.options(group=current_task().group, unique=f"{depth} {link}").enqueue(depth - 1)


@app.task(every=1)
def poll() -> None:
    pass


def add_a_round(number, client, engine):
    """Every id, key and unique string is new, so whatever is kept for one would pile up."""
    orders = [Order(index, f"{number}@example.org") for index in range(50)]
    tasks = confirm.options(meta={"round": number}).enqueue_many([(order,) for order in orders])
    tasks += [notify.enqueue(index) for index in range(10)]
    tasks += [save.enqueue(index) for index in range(20)]
    tasks += [fetch.options(key=f"host {number}").enqueue(index) for index in range(5)]
    tasks += [book.options(key=f"account {number}").enqueue(index) for index in range(5)]
    tasks += [notify.options(unique=f"page {number}", debounce=0.1).enqueue(n) for n in range(3)]
    tasks.append(notify.options(task_id=f"order {number}", keep_payload=True).enqueue(number))
    tasks.append(notify.options(delay=0.2, priority=number % 100).enqueue(number))
    tasks.append(notify.options(depends_on=tasks[-3:]).enqueue(number))
    tasks.append(flaky.enqueue(number))
    tasks.append(durable := fulfil.enqueue(number))
    durable.send("approval", id=number)
    with engine.begin() as connection:
        tasks.append(notify.options(transaction=connection).enqueue(number))
    with client.group() as group:
        crawl.options(group=group).enqueue(2)
    if number % 10 == 0:
        open(flag := f"crash-{number}", "w").close()
        tasks.append(crash_once.enqueue(flag))
    unlucky = [hopeless.enqueue(number), overlong.enqueue()]
    unlucky.append(notify.options(delay=3600).enqueue(number))
    unlucky[-1].cancel()

    for task in tasks:
        task.result(_WAIT_SECONDS)
    group.wait(_WAIT_SECONDS)
    assert [event.data for event in durable.stream()] == [str(number)]
    for task in unlucky:
        try:
            task.result(_WAIT_SECONDS)
        except TaskFailed:
            if task.status() == "failed":
                task.delete()  # as an operator would: a failed task is kept until then
        else:
            raise AssertionError(f"{task} succeeded")
    return len(tasks) + len(unlucky)


def main():
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    client, engine = app.client(), create_engine(os.environ["CONQUEUE_OUTBOX_URL"])
    added, began = 0, time.monotonic()
    for number in itertools.count():
        added += add_a_round(number, client, engine)
        if number == 0:
            print("The first round has ended", flush=True)
        # A late round is made up for, since the store holds what the last 500 s have added.
        if stopping.wait(began + (number + 1) * ROUND_SECONDS - time.monotonic()):
            break
    print(f"{added:,} tasks in {number + 1:,} rounds ended as they should")


if __name__ == "__main__":
    main()
