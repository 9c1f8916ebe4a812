"""The task, which both the web app and the worker import."""

import time

from pydantic import BaseModel, Field

from conqueue import Conqueue, current_task

app = Conqueue()


class Order(BaseModel):
    title: str = Field(max_length=100)
    pages: int = Field(ge=1, le=100)


class Report(BaseModel):
    title: str
    words: int


@app.task(queue="reports")
def write_report(order: Order) -> Report:
    for page in range(order.pages):
        time.sleep(0.2)  # the slow part
        current_task().set_progress(page + 1, total=order.pages)
    return Report(title=order.title, words=order.pages * 300)
