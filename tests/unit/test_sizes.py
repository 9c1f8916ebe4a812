"""A small object whose JSON would be huge is refused, quickly and in little memory."""

import enum
import subprocess
import sys
import tracemalloc
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import pydantic
import pytest
from hypothesis import given, settings

from conqueue import ConfigError, Conqueue, Job, PayloadError, QueueNameError
from conqueue.lib import codec
from conqueue.lib.sizes import least_json_bytes
from conqueue.lib.typed.signature import Signature
from conqueue.testing import drain, in_memory
from tests.unit.test_codec import json_values

LIMIT = 1024 * 1024
LONG = "x" * 500_000


@dataclass
class Box:
    held: Any


class Record(msgspec.Struct):
    held: Any


class Model(pydantic.BaseModel, extra="allow"):
    held: Any = None
    cache: Any = pydantic.Field(default=None, exclude=True)


class Report(Job):
    type = "report"


def doubled(join=lambda half: [half, half]):
    value = "x" * 100
    for _ in range(40):
        value = join(value)
    return value


SHAPES = {
    "lists": doubled,
    "tuples": lambda: doubled(lambda half: (half, half)),
    "dicts": lambda: doubled(lambda half: {"a": half, "b": half}),
    "empty lists": lambda: [[[[]] * 5000] * 5000] * 5000,
    "a long string": lambda: [LONG] * 100_000,
    "a long key": lambda: [{LONG: 0}] * 100_000,
    "a long integer": lambda: [10**4000] * 100_000,
    "dataclasses": lambda: doubled(lambda half: Box([half, half])),
    "structs": lambda: doubled(lambda half: Record([half, half])),
}
CARRIED_SHAPES = {
    "models": lambda: doubled(lambda half: Model(held=[half, half])),
    "a model's extras": lambda: Model(other=doubled()),
    "deques": lambda: Model(held=doubled(lambda half: deque([half, half]))),
    "a long path": lambda: [Path(LONG)] * 100_000,
    "an enum": lambda: [enum.Enum("Long", {"ONE": LONG}).ONE] * 100_000,
}


@pytest.fixture
def app():
    with in_memory(Conqueue()) as app:
        app.reconfigure(MAX_PAYLOAD_BYTES=LIMIT)
        yield app


def assert_refused(call, complaint="over MAX_PAYLOAD_BYTES", kind=PayloadError):
    tracemalloc.start()
    try:
        with pytest.raises(kind, match=complaint):
            call()
        assert tracemalloc.get_traced_memory()[1] < 5 * LIMIT
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_payload_is_refused(app, shape):
    value = SHAPES[shape]()
    assert_refused(lambda: app.client().add_task("jobs", value))


def test_a_large_value_that_is_not_json_is_refused(app):
    value = [Decimal("1" * 100_000)] * 100_000
    assert_refused(lambda: app.client().add_task("jobs", value))


@pytest.mark.parametrize("shape", SHAPES | CARRIED_SHAPES)
def test_an_annotated_argument_or_result_is_refused(app, shape):
    def work(box: Box) -> Box: ...

    task, value = app.task(work), Box((SHAPES | CARRIED_SHAPES)[shape]())
    assert_refused(lambda: task.enqueue(value))
    assert_refused(lambda: Signature(work).result_to_json(value, LIMIT))


def test_arguments_share_one_limit(app):
    @app.task
    def work(*boxes: Box): ...

    assert_refused(lambda: work.enqueue(*[Box(LONG)] * 1000))


def test_every_way_to_add_refuses(app):
    client, value = app.client(), doubled()
    assert_refused(lambda: client.add_tasks("jobs", [1, value]))
    assert_refused(lambda: client.enqueue("module.function", [value]))
    assert_refused(lambda: client.add_job(Report("", {"a": value})))
    assert_refused(lambda: client.add_call("jobs", {"type": "report", "args": value}))
    assert_refused(lambda: client.add_schedule("tick", every=60, queue="jobs", data=value))
    assert_refused(lambda: client.add_task("jobs", meta={"a": value}), "meta is over", ConfigError)
    assert client.stats() == []


def test_an_error_does_not_quote_it(app):
    client, value = app.client(), doubled()
    assert_refused(lambda: client.add_task(value, "jobs"), "a large list", QueueNameError)
    assert_refused(lambda: client.add_task("jobs", meta=value), "a large list", ConfigError)
    assert_refused(lambda: client.add_job(Report(value)), "a large list")


def test_a_result_is_not_stored(app):
    @app.task
    def plain():
        return doubled()

    @app.task
    def annotated() -> Box:
        return Box(doubled())

    tasks = [plain.enqueue(), annotated.enqueue()]
    drain(app)
    for task in tasks:
        with pytest.raises(PayloadError, match="over MAX_PAYLOAD_BYTES"):
            task.result(timeout=5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_producer_under_a_memory_cap_gets_an_error():
    source = """if True:
        import resource
        from conqueue import Conqueue
        app, data = Conqueue(), ["x" * 100]
        app.reconfigure(REDIS_URL="memory://")
        for _ in range(40):
            data = [data, data]
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        app.client().add_task("jobs", data)
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 1 and "over MAX_PAYLOAD_BYTES" in done.stderr


@pytest.mark.parametrize(
    "item", ["x", "\0" * 300, "é\n\x01😀", 1.5e300, -(2**63), 10**30, None, {"a": []}]
)
@pytest.mark.parametrize("edge", [100, 2048, 8192, 32_768])
def test_the_limit_is_exact_at_the_end_of_each_buffer(item, edge):
    for padding in range(max(edge - 80, 0), edge + 10):
        value = ["p" * padding, item]
        whole = msgspec.json.encode(value)
        assert codec.encode(value, len(whole)) == codec.encode(value, LIMIT) == whole
        with pytest.raises(PayloadError, match="over MAX_PAYLOAD_BYTES"):
            codec.encode(value, len(whole) - 1)


def test_an_argument_that_contains_itself_says_so():
    box = Box(None)
    box.held = Model(held=box)
    with pytest.raises(PayloadError, match="contains itself"):
        codec.check_fits(box, LIMIT, "call")


def test_it_holds_with_a_msgspec_that_refuses_pinned_buffers(monkeypatch):
    def refuse(value, buffer):
        raise BufferError

    monkeypatch.setattr(codec, "_dump_into", refuse)
    assert codec.encode({"a": [1]}, LIMIT) == b'{"a":[1]}'
    assert_refused(lambda: codec.encode(doubled(), LIMIT))


@settings(derandomize=True, deadline=None)
@given(json_values)
def test_the_estimate_is_never_too_high(value):
    assert least_json_bytes(value, LIMIT) <= len(codec.dump(value))


def test_only_what_is_written_counts():
    codec.check_fits(Model(held=[date.today()] * 1000, cache=doubled()), LIMIT, "call")
