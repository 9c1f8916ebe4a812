"""The tasks, which both the web app and the worker import."""

import os
import shutil
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import httpx
from pydantic import BaseModel, Field

from conqueue import Conqueue, current_task

PAYMENTS_URL = os.environ.get("PAYMENTS_URL", "http://127.0.0.1:8001")
CENTS_PER_ITEM = 1200
COOL_OFF_SECONDS = 3


def choose_store() -> str | None:
    """None leaves it to the environment, or else to Redis on localhost."""
    named = os.environ.get("CONQUEUE_STORE") or os.environ.get("CONQUEUE_REDIS_URL")
    if named or shutil.which("redis-server") or shutil.which("valkey-server"):
        return None
    path = Path(__file__).resolve().with_name("tasks.db")
    print(f"No Redis is on PATH, so tasks are kept in the SQLite file {path}", file=sys.stderr)
    return f"sqlite:///{path}"


# An order's stream is kept for as long as its result.
app = Conqueue(STORE=choose_store(), CONCURRENCY=10, RESULT_TTL=7 * 24 * 3600)


class Order(BaseModel):
    items: list[Annotated[str, Field(min_length=1, max_length=100)]] = Field(
        min_length=1, max_length=10
    )


@app.task(queue="orders")
def fulfil(order: Order) -> list[str]:
    """After each wait or crash it runs again from the top, and skips what it has saved."""
    me = current_task()
    cents = CENTS_PER_ITEM * len(order.items)
    charge = me.step("charge", pay, "charges", {"cents": cents})
    tell("charged", f"Charged ${cents / 100:.2f}.")

    tell("asked", "Asked for approval.")
    try:
        is_approved = me.receive("approval", timeout=timedelta(days=1))
    except TimeoutError:
        is_approved = False
    if not is_approved:
        me.step("refund", pay, "refunds", {"charge": charge})
        tell("refunded", "Not approved, so the charge was refunded.")
        return []

    tell("approved", f"Approved. Shipping starts in {COOL_OFF_SECONDS} seconds.")
    me.sleep("cool off", COOL_OFF_SECONDS)

    parcels = [me.spawn(f"ship {n}", ship, item) for n, item in enumerate(order.items)]
    tell("shipping", "Packing the parcels.")
    labels = me.join(parcels)
    tell("shipped", f"Shipped {', '.join(labels)}.")
    return labels


@app.task(queue="parcels")
def ship(item: str) -> str:
    time.sleep(1)  # stands in for the warehouse
    return f"{item} (parcel {current_task().id[-6:]})"


def pay(path: str, fields: dict[str, int | str]) -> str:
    """A step that is cut short runs again. The key tells the service that it is a repeat."""
    headers = {"Idempotency-Key": current_task().idempotency_key}
    answer = httpx.post(f"{PAYMENTS_URL}/{path}", json=fields, headers=headers, timeout=30)
    return answer.raise_for_status().json()["id"]


def tell(stage: str, text: str) -> None:
    """In a step, an emit is known by name, so a deploy may add or drop others before it."""
    me = current_task()
    me.step(f"tell {stage}", me.emit, {"stage": stage, "text": text})
