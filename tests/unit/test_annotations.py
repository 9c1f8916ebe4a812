"""An annotation may name what is defined further down, or only for type checkers."""

import sys

import pytest

# From Python 3.14 on, such a name needs neither quotes nor this import.
HEADS = [
    pytest.param("from __future__ import annotations", id="as text"),
    pytest.param(
        "", id="lazy", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="needs 3.14")
    ),
]
MODULE = """
import functools, os, typing
from dataclasses import dataclass
from conqueue import Conqueue, Job

app, seen = Conqueue(), []
app.reconfigure(TASK_MODULES=["shop"])

def logged(function):
    @functools.wraps(function)
    def wrapper(*args: Absent, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@app.task
def double(order: Order, others: list[Order] | None = None) -> Order:
    return Order(2 * order.count + sum(other.count for other in others or []))

@app.task
@logged
def mixed(order: Order, a: Absent, b: list[Absent] | None, c: os.Absent) -> Absent:
    return [order.count, a, b, c]

@app.task(every=3600)
def tick() -> Order:
    return Order(0)

@functools.lru_cache
def undecorated(order: Order, extra: Absent = None) -> Order:
    return Order(order.count + 1)

class Report(Job):
    type = "report"
    owner: Absent
    def __init__(self, name: Absent, params: Absent):
        super().__init__(name, params)
    def run(self) -> Absent:
        return self.name

@app.on("child_start")
def start() -> Absent:
    seen.append("start")

@app.on("task_failed")
def failed(task: Absent, error: Absent): ...

@app.around_task
def around(task: Absent) -> Absent:
    seen.append("around")
    yield

@app.around_add
def around_add(addition: Absent) -> Absent:
    seen.append("add")
    yield

@app.task_finder
def find(name: Absent) -> Absent: ...

def handle(data: Absent) -> Absent:
    return data

@dataclass(frozen=True)
class Order:
    count: int
"""
SCRIPT = """
    from conqueue.testing import drain, in_memory
    from shop import *

    with in_memory(app):
        client = app.client()
        app.worker().register_task("plain", handle)
        tasks = [
            double.enqueue(Order(2), [Order(1)]),
            mixed.enqueue(Order(1), 2, [3], 4),
            tick.enqueue(),
            client.enqueue(undecorated, [Order(1)]),
            client.add_job(Report("weekly", {})),
            client.add_task("plain", 7),
        ]
        drain(app)
        results = [task.result(timeout=5) for task in tasks]
    assert results == [Order(5), [1, 2, [3], 4], Order(0), Order(2), "weekly", 7], results
    assert set(seen) == {"start", "around", "add"}
    assert typing.get_type_hints(double.options(delay=1))["order"] is Order
"""


@pytest.mark.parametrize("head", HEADS)
def test_tasks_hooks_and_jobs_take_forward_references(project, head):
    (project.folder / "shop.py").write_text(head + MODULE)
    assert project.start_script(SCRIPT).wait() == 0
