"""What an order's task does. It saves a random *stamp* as a step, and notes the stamp that it got.

A second add of a row has the same id, payload and time as the first, so those tell nothing. But a
step belongs to one stored task: every rerun gets the saved stamp, and a new task saves a new one.
"""

import os

from conqueue import current_task
from tests.chaos.durable.handlers import app
from tests.chaos.durable.notes import noting
from tests.chaos.evidence import Act

ORDER_QUEUE, IN_TURN_QUEUE = "orders", "orders-in-turn"
ORDER_NOTES = "orders"
# So short that no trace of an ended task is left to stop a second add. Only the relay's memory can.
RESULT_TTL_SECONDS = 0.5


@app.task(queue=ORDER_QUEUE, result_ttl=RESULT_TTL_SECONDS)
def confirm(order):
    with noting(order, ORDER_NOTES) as note:
        note(Act.GOT, "stamp", current_task().step("stamp", _new_stamp))


def _new_stamp():
    return os.urandom(6).hex()
