"""The tasks that the containers share. CONQUEUE_REDIS_URL names Redis."""

import socket

from conqueue import Conqueue

app = Conqueue()


@app.task(queue="orders")
def confirm_order(number: int) -> None:
    print(f"{socket.gethostname()} confirmed order {number}")


@app.task(queue="newsletters")
def send_newsletter(number: int) -> None:
    print(f"{socket.gethostname()} sent newsletter {number}")
