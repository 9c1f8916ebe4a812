"""An application that runs unchanged on 0.1.0 and on this release."""

import time
from dataclasses import dataclass
from datetime import date, datetime

import msgspec

from conqueue import Conqueue, GiveUp, RetryIn, current_task
from tests.support.ledger import Ledger

QUEUES = {
    "capped": {"max_running": 2},
    "ordered": {"ordered": True},
    "rated": {"rate": "2/h"},
    "rated-keys": {"rate_per_key": "1/h"},
}


@dataclass
class Order:
    number: int
    due: date


def handle(data):
    """A payload is a name, or a dict with a name and what to do."""
    if data == 0:  # it only makes a list long
        return None
    me, does = current_task(), data if isinstance(data, dict) else {"name": data}
    Ledger().note("start", does["name"], data=data, key=me.key, meta=me.meta, attempt=me.attempt)
    if "gate" in does:
        Ledger().wait_at_gate(does["gate"])
    if "sleep_unless" in does and not Ledger().gate_is_open(does["sleep_unless"]):
        time.sleep(600)  # a crowd that polled a gate would take all the CPU
    if "fail" in does:
        raise GiveUp(does["fail"])
    if "retry_in" in does and me.attempt == 1:
        raise RetryIn(does["retry_in"])
    return data


def ship(name: str, order: Order) -> date:
    Ledger().note("start", name, data=repr(order))
    return order.due


def make_app(configuration):
    app = Conqueue(configuration)
    app.task(queue="calls")(ship)
    return app


def serve(configuration, queues, burst):
    worker = make_app(configuration).worker(queues)
    for queue in queues:
        if queue != "calls":
            worker.register_task(queue, handle)
    worker.listen_tasks(burst=burst)


def report(client, ids):
    """All that a client says, but for what depends on when it is asked."""
    stats = plain(client.stats())
    activities = {one["name"]: client.queue(one["name"]).activity() for one in stats}
    return {
        "tasks": {name: plain(client.handle(task_id).info()) for name, task_id in ids.items()},
        "stats": {one.pop("name"): one | {"oldest_wait_seconds": None} for one in stats},
        "schedules": plain(client.schedules()),
        "failures": {queue: plain(client.queue(queue).failures()) for queue in activities},
        "retried": {queue: plain(client.queue(queue).retried_errors()) for queue in activities},
        "totals": {queue: plain([a.outcomes, a.wait, a.run]) for queue, a in activities.items()},
    }


def plain(value):
    """As JSON would have it, with times in milliseconds.

    The fields that 0.1.0 lacked have defaults, and are left out as long as they say nothing.
    """
    if isinstance(value, msgspec.Struct):
        newer = {field.name for field in msgspec.structs.fields(value) if not field.required}
        value = {k: v for k, v in msgspec.structs.asdict(value).items() if v or k not in newer}
        value.pop("unique", None)  # it stored this, but did not report it
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    return round(value.timestamp() * 1000) if isinstance(value, datetime) else value
