"""A small application, whose tasks the dashboard's tests look at."""

import time

from conqueue import Conqueue, current_task
from tests.support.settings import given_configuration

app = Conqueue(given_configuration())


@app.task(queue="shop", name="shop.charge", retries=0)
def charge(note, *, cents=0):
    raise ConnectionError("the bank does not answer")


@app.task(queue="shop", name="shop.mail", retries=0)
def mail(address):
    raise OSError(f"mailbox full for {address}")


@app.task(queue="shop", name="shop.label", retries=0)
def label(order):
    return order["address"]


@app.task(queue="shop", name="shop.refund", retries=1, backoff=(3600, 3600))
def refund(order):
    if current_task().attempt == 1:
        raise TimeoutError("the bank was slow")
    return {"refunded": order}


@app.task(queue="shop", name="shop.linger")
def linger(seconds):
    time.sleep(seconds)


@app.task(queue="shop", name="shop.pack", retries=0)
def pack(order):
    return f"box {order}"


@app.task(queue="shop", name="shop.fulfil", retries=0)
def fulfil(order):
    me = current_task()
    me.step("reserve", str, f"reserved {order}")
    me.emit("<b>reserved</b> at https://ann:hunter2@a.example \u202e")
    me.sleep("cool off", 0.01)
    me.join([me.spawn("pack", pack, order)])
    answer = me.receive("approval")
    me.emit(answer)
    return me.step("ship", ship, answer)


def ship(answer):
    if answer != "yes":
        raise ValueError("it was not approved")
    return "shipped"
